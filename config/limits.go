package config

import (
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

// These limits keep what any file can cost, whether it is accepted or refused, under 200 MiB.
// Each bounds one step, and is checked before that step takes the memory.
const (
	maxFileSize = 8 << 20
	// maxMarks bounds the parser's tree. It is room for 10,000 flows of eleven lines each.
	maxMarks = 120_000
	// maxEntries bounds a list, whose entries may each become a struct many times their size.
	maxEntries = 40_000
	// maxDepth is several times that of the deepest setting. A value's path grows with its depth.
	maxDepth = 32
	// maxValues bounds what a file amounts to once its aliases, merges, variables and partitions are written out.
	maxValues = 500_000
	// valueSize is how many bytes of a long value count as one more.
	valueSize = 64
	// maxFound is the number of mistakes after which no more are kept.
	maxFound = 10_000
)

// fitsParser reports whether text is safe to parse. The parser builds its whole tree before it returns, and has no limit on that.
func fitsParser(text []byte, found *ledger) bool {
	switch {
	case len(text) > maxFileSize:
		found.add(0, "", "the file is larger than %d MiB", maxFileSize>>20)
	case countMarks(text) > maxMarks:
		found.add(0, "", "the file has more than %d keys, list entries and comments; a stream with a *, partitions or anchors make it shorter", maxMarks)
	case tagDirective.Match(text):
		found.add(lineOf(text, "%TAG"), "", "a configuration has no use for a %%TAG directive")
	default:
		return true
	}
	return false
}

// tagDirective matches in UTF-16 too. The parser would copy the directive's text into every value that uses it.
var tagDirective = regexp.MustCompile(`%\x00?T\x00?A\x00?G\x00?[ \t][ \t\x00]*!`)

// countMarks counts the characters with which YAML starts a key, an entry, an anchor, an alias or
// a comment. None makes more than two nodes. It does not parse, so those in quotes and comments count too.
func countMarks(text []byte) (marks int) {
	for i, c := range text {
		switch c {
		case ',', '[', '{', '?', '#', '&', '*':
			marks++
		case ':', '-':
			if !isWithinWord(text, i) {
				marks++
			}
		}
	}
	return marks
}

// isWithinWord tells the middle of a name, a URL or a line of dashes, such as nats://east-1:4222.
func isWithinWord(text []byte, i int) bool {
	const word = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/-"
	return i > 0 && i+1 < len(text) && strings.IndexByte(word, text[i-1]) >= 0 && strings.IndexByte(word, text[i+1]) >= 0
}

// countValues counts a resolved node as [maxValues] does.
func countValues(n *yaml.Node) int {
	values := 1 + len(n.Value)/valueSize
	for i, child := range n.Content {
		if isKey := n.Kind == yaml.MappingNode && i%2 == 0; !isKey {
			values += countValues(child)
		}
	}
	return values
}

// fitsValues reports whether a file of so many values may be read on.
func fitsValues(values int, found *ledger) bool {
	if values > maxValues {
		found.add(0, "", "with its aliases, variables and partitions written out, the file holds more than %d values", maxValues)
	}
	return values <= maxValues
}
