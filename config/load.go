package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// Load reads a file with [Parse].
func Load(path string, connectors ...Connector) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return Parse(path, text, connectors...)
}

// Parse reads and validates a configuration in YAML, taking ${VAR} from the
// environment. Its error is an [*Error] that lists every mistake under name.
// NATS needs no connector.
func Parse(name string, text []byte, connectors ...Connector) (*Config, error) {
	found := newLedger(name)
	root := readDocument(text, found)
	if root == nil {
		return nil, found.err()
	}
	tree := newResolver(found)
	root = tree.resolveDocument(root)
	if root == nil {
		return nil, found.err()
	}
	var c Config
	d := decoder{ledger: found, broken: tree.broken, connectors: connectors, keys: map[reflect.Type][]key{}, values: tree.values}
	d.decode(root, reflect.ValueOf(&c).Elem(), "")
	if fitsValues(d.values, found) {
		c.validate(found)
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	return &c, nil
}

// readDocument returns the one mapping that text holds, or nil.
func readDocument(text []byte, found *ledger) *yaml.Node {
	if !fitsParser(text, found) {
		return nil
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			line, problem := explainSyntax(text, err)
			found.add(line, "", "%s", problem)
			return nil
		}
		switch content := document.Content[0]; {
		case isNull(content):
		case root != nil:
			found.add(document.Line, "", "a second YAML document starts here; a configuration is one")
		default:
			root = content
		}
	}
	if root == nil {
		found.add(0, "", "the file holds no settings; it needs name, and streams or heartbeats")
	} else if root.Kind != yaml.MappingNode {
		found.add(root.Line, "", "a configuration is made of lines of the form key: value")
		return nil
	}
	return root
}

var (
	syntaxLine    = regexp.MustCompile(`^line ([0-9]+): `)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// explainSyntax rewords an error of the YAML parser, with the likely remedy.
func explainSyntax(text []byte, err error) (line int, problem string) {
	problem = strings.TrimPrefix(err.Error(), "yaml: ")
	if anchor := unknownAnchor.FindStringSubmatch(problem); anchor != nil {
		// Its name is not shown: it may be a password that starts with '*'.
		return lineOf(text, "*"+anchor[1]), "no anchor of this name is defined above; if the value is text that starts with *, put it in quotes"
	}
	line = 1 // the parser names every line but the first
	if at := syntaxLine.FindStringSubmatch(problem); at != nil {
		line, _ = strconv.Atoi(at[1])
		problem = problem[len(at[0]):]
	}
	remedy := "check the indentation here and just below, and put a value with special characters in quotes"
	switch {
	case strings.Contains(problem, "UTF-"), strings.Contains(problem, "control characters"):
		line, remedy = 0, "save the file as plain text in UTF-8"
	case lineOf(text, ":\u00a0") > 0:
		line, remedy = lineOf(text, ":\u00a0"), "the space after the colon is a no-break space; type it again"
	case lineOf(text, "\n\t") > 0:
		remedy = "indent with spaces, not tabs"
	case bytes.HasPrefix(text, []byte("```")):
		remedy = "remove the ``` lines around it"
	case strings.Contains(problem, "expected ','") && lineOf(text, "${") > 0:
		remedy = `inside { } or [ ], put "${VAR}" in quotes`
	}
	return line, "this is not valid YAML (" + problem + "); " + remedy
}

// lineOf returns the line on which piece first starts, or 0.
func lineOf(text []byte, piece string) int {
	before, _, found := bytes.Cut(text, []byte(piece))
	if !found {
		return 0
	}
	return bytes.Count(before, []byte("\n")) + 1
}
