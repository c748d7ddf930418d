package config

import (
	"cmp"
	"iter"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// resolver turns a parsed document, in place, into a plain tree: no aliases, no
// merge keys, and ${VAR} replaced. Variables are replaced after parsing, so that
// their content can never be taken for YAML.
type resolver struct {
	*ledger
	// anchors holds each anchored node once it is resolved, and nil while it is under way.
	anchors map[*yaml.Node]*subtree
	// broken holds the resolved nodes whose mistake has been reported.
	broken map[*yaml.Node]bool
	values int
	depth  int
	// tooDeep is the first node that lay below maxDepth.
	tooDeep *yaml.Node
}

type subtree struct {
	root   *yaml.Node
	values int
}

func newResolver(found *ledger) *resolver {
	return &resolver{ledger: found, anchors: map[*yaml.Node]*subtree{}, broken: map[*yaml.Node]bool{}}
}

// resolveDocument returns nil if the document is too large.
func (r *resolver) resolveDocument(root *yaml.Node) *yaml.Node {
	var absent []string
	for _, k := range keysOf(reflect.TypeFor[Config]()) {
		if lookup(root, k.name) == nil {
			absent = append(absent, k.name)
		}
	}
	settings := *root
	settings.Content = nil
	for name, value := range pairs(root) {
		if !parksAnchors(name.Value, value, absent) {
			settings.Content = append(settings.Content, name, value)
		}
	}
	resolved := r.resolve(&settings, "")
	if r.tooDeep != nil {
		r.add(r.tooDeep.Line, "", "blocks, lists and merges are nested more than %d deep", maxDepth)
		return nil
	}
	if !fitsValues(r.values, r.ledger) {
		return nil
	}
	return resolved
}

// parksAnchors reports whether a top-level key is no setting, but a place to
// define anchors: it starts with "x-", or all it holds is anchored and it is no
// slip for a setting that is absent.
func parksAnchors(name string, value *yaml.Node, absent []string) bool {
	name = strings.ToLower(name)
	if strings.HasPrefix(name, "x-") {
		return true
	}
	if name == "<<" || slices.ContainsFunc(keysOf(reflect.TypeFor[Config]()), func(k key) bool { return k.name == name }) {
		return false
	}
	if _, slip := nearest(name, absent); slip && !strings.HasPrefix(name, "_") && !strings.HasPrefix(name, ".") {
		return false
	}
	return allAnchored(value)
}

func allAnchored(n *yaml.Node) bool {
	if n.Anchor != "" {
		return true
	}
	for i, child := range n.Content {
		if isKey := n.Kind == yaml.MappingNode && i%2 == 0; !isKey && !allAnchored(child) {
			return false
		}
	}
	return len(n.Content) > 0
}

// resolve shares the result for an anchor among its aliases, so an alias bomb is only counted.
func (r *resolver) resolve(n *yaml.Node, path string) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Anchor == "" {
		return r.resolveContent(n, path)
	}
	known, seen := r.anchors[n]
	switch {
	case !seen:
		r.anchors[n] = nil
		before := r.values
		root := r.resolveContent(n, path)
		r.anchors[n] = &subtree{root: root, values: r.values - before}
		return root
	case known == nil:
		r.values++
		return r.refuse(n, path, "an anchor holds an alias of itself")
	}
	r.values = min(r.values+known.values, maxValues+1)
	return known.root
}

func (r *resolver) resolveContent(n *yaml.Node, path string) *yaml.Node {
	r.values += 1 + len(n.Value)/valueSize
	if r.values > maxValues {
		return n
	}
	// A password that starts with '!' or '&' would be lost without a word.
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") || n.Anchor != "" && isNull(n) && n.Value == "" {
		return r.refuse(n, path, "put a value that starts with ! or & in quotes")
	}
	if r.depth >= maxDepth {
		r.tooDeep = cmp.Or(r.tooDeep, n)
		return &yaml.Node{Kind: yaml.MappingNode}
	}
	r.depth++
	switch n.Kind {
	case yaml.MappingNode:
		r.resolveMapping(n, path)
	case yaml.SequenceNode:
		for i, child := range n.Content {
			n.Content[i] = r.resolve(child, item(path, i))
		}
	default:
		r.replaceVariables(n, path)
	}
	r.depth--
	return n
}

func (r *resolver) resolveMapping(resolved *yaml.Node, path string) {
	written := &yaml.Node{Content: resolved.Content}
	resolved.Content = nil
	var merged []*yaml.Node
	taken := map[string]bool{}
	for name, value := range pairs(written) {
		switch {
		case name.Kind != yaml.ScalarNode:
			r.add(name.Line, path, "a key must be plain text; put a value that starts with { or [ in quotes")
			r.broken[resolved] = len(written.Content) == 2 // such as a template's {{ name }}
		case name.Tag == "!!merge":
			if from := r.resolve(value, path); from.Kind == yaml.SequenceNode {
				merged = append(merged, from.Content...)
			} else {
				merged = append(merged, from)
			}
		default:
			r.values += len(name.Value) / valueSize
			taken[strings.ToLower(name.Value)] = true
			resolved.Content = append(resolved.Content, name, r.resolve(value, join(path, showKey(name.Value))))
		}
	}
	// A block's own keys win, then those of the earlier merges.
	for _, from := range merged {
		r.values += len(from.Content) / 2
		if r.values > maxValues {
			return
		}
		if from.Kind != yaml.MappingNode {
			if !r.broken[from] {
				r.add(from.Line, join(path, "<<"), "only a block of keys can be merged")
			}
			continue
		}
		own := len(resolved.Content)
		for name, value := range pairs(from) {
			if !taken[strings.ToLower(name.Value)] {
				resolved.Content = append(resolved.Content, name, value)
			}
		}
		for i := own; i < len(resolved.Content); i += 2 {
			taken[strings.ToLower(resolved.Content[i].Value)] = true
		}
	}
}

// variable matches the escape "$${", a variable, or else the start of a malformed one.
var variable = regexp.MustCompile(`\$\$\{|\$\{[A-Za-z_][A-Za-z0-9_]*\}|\$\{`)

func (r *resolver) replaceVariables(n *yaml.Node, path string) {
	if !strings.Contains(n.Value, "${") {
		return
	}
	n.Tag = "!!str"
	n.Value = variable.ReplaceAllStringFunc(n.Value, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			r.broken[n] = true
			r.add(n.Line, path, "a variable is written ${NAME}; for the two characters ${ themselves, write $${")
			return match
		}
		name := match[2 : len(match)-1]
		value, set := os.LookupEnv(name)
		if !set {
			r.broken[n] = true
			r.add(n.Line, path, "the environment variable %s is not set", name)
		}
		n.LineComment = fromEnvironment
		r.values += len(value) / valueSize
		if r.values > maxValues {
			return ""
		}
		return value
	})
}

// fromEnvironment, as a node's comment, marks a value that no mistake may show.
// No comment in a file is equal to it, as those start with '#'.
const fromEnvironment = "from the environment"

func (r *resolver) refuse(n *yaml.Node, path, problem string) *yaml.Node {
	r.add(n.Line, path, "%s", problem)
	stand := &yaml.Node{Kind: yaml.ScalarNode, Line: n.Line}
	r.broken[stand] = true
	return stand
}

// pairs yields the keys and values of a mapping.
func pairs(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(name, value *yaml.Node) bool) {
		for i := 0; i+1 < len(mapping.Content); i += 2 {
			if !yield(mapping.Content[i], mapping.Content[i+1]) {
				return
			}
		}
	}
}

// lookup returns the value of a key, in any letter case, or nil.
func lookup(mapping *yaml.Node, want string) *yaml.Node {
	for name, value := range pairs(mapping) {
		if strings.EqualFold(name.Value, want) {
			return value
		}
	}
	return nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }
