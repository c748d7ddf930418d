package lanes

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Everything is the entry of [Names] that takes what no other does.
const Everything = ">"

// Names maps a collection, table, subject or subject pattern to an index or
// topic. In YAML it may also be one name, which stands under [Everything].
type Names map[string]string

// UnmarshalYAML implements [yaml.Unmarshaler].
func (n *Names) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*n = Names{Everything: node.Value}
		return nil
	}
	if node.Decode((*map[string]string)(n)) != nil {
		return errors.New("must be one name, or a map that gives each collection, table or subject one name")
	}
	return nil
}

// Check reports the mistakes in n, which stands under key. legal says what is wrong with a name.
func (n Names) Check(key string, legal func(name string) error, mistake config.Report) {
	if len(n) == 0 {
		mistake(key, "is required: one name, or a map from collection, table or subject to a name")
	}
	for _, from := range slices.Sorted(maps.Keys(n)) {
		if err := legal(n[from]); err != nil {
			mistake(key, "%v", err)
		}
		if from == "" || strings.HasPrefix(from, ">.") || strings.Contains(from, ".>.") {
			mistake(key, "%q matches no collection, table or subject", from)
		}
	}
}

// Distinct returns each name once, sorted.
func (n Names) Distinct() []string { return slices.Compact(slices.Sorted(maps.Values(n))) }

// Shared returns the names that more than one collection or subject can get.
func (n Names) Shared() []string {
	return slices.DeleteFunc(n.Distinct(), func(name string) bool {
		entries := 0
		for from, to := range n {
			if to == name && isPattern(from) {
				return false
			} else if to == name {
				entries++
			}
		}
		return entries == 1
	})
}

// Incarnation adds to the server's id of an index or topic which messages are sent there,
// since after an edit of n it may lack their earlier ones. An id of "" stays so.
func (n Names) Incarnation(name, id string) string {
	if id == "" {
		return ""
	}
	entries := maps.Clone(n)
	maps.DeleteFunc(entries, func(_, to string) bool { return to != name })
	if slices.ContainsFunc(slices.Collect(maps.Keys(entries)), isPattern) { // it takes what the other entries leave
		entries = n
	}
	return fmt.Sprintf("%s.%x", id, crc32.ChecksumIEEE(fmt.Appendf(nil, "%q", entries))) // fmt sorts a map
}

func isPattern(from string) bool { return strings.ContainsAny(from, "*>") }

// Chooser finds the name for a message.
type Chooser struct {
	key   string
	names Names
	// patterns are the entries with wildcards, the narrowest first.
	patterns []string
	// only is set if every message gets the same name.
	only   string
	shared []string
}

// Chooser prepares n, which stands under key, for use.
func (n Names) Chooser(key string) *Chooser {
	c := &Chooser{key: key, names: n, shared: n.Shared()}
	if len(n) == 1 {
		c.only = n[Everything]
	}
	for from := range n {
		if from != Everything && isPattern(from) {
			c.patterns = append(c.patterns, from)
		}
	}
	slices.SortFunc(c.patterns, func(a, b string) int {
		return slices.CompareFunc(strings.Split(a, "."), strings.Split(b, "."), func(a, b string) int {
			return cmp.Or(cmp.Compare(breadth(a), breadth(b)), cmp.Compare(a, b))
		})
	})
	return c
}

func breadth(token string) int { return slices.Index([]string{"*", ">"}, token) }

// Shares reports whether m gets a name that messages of another collection can get too.
func (c *Chooser) Shares(m *connector.Message) bool {
	name, _ := c.Choose(m) // a message without one is refused
	return m.Route != nil && m.Route.Name != "" || slices.Contains(c.shared, name)
}

// Choose returns the name that a mapping function gave m, or else that of the
// first entry to fit: its collection, its subject, a pattern, [Everything].
func (c *Chooser) Choose(m *connector.Message) (string, error) {
	if m.Route != nil && m.Route.Name != "" {
		return m.Route.Name, nil
	}
	if c.only != "" {
		return c.only, nil
	}
	// A table in PostgreSQL's default schema goes by its bare name too.
	if name := cmp.Or(c.names[m.Collection], c.names[strings.TrimPrefix(m.Collection, "public.")], c.names[m.Subject]); name != "" {
		return name, nil
	}
	for _, pattern := range c.patterns {
		if m.Collection != "" && subjects.Match(pattern, m.Collection) || subjects.Match(pattern, m.Subject) {
			return c.names[pattern], nil
		}
	}
	if name := c.names[Everything]; name != "" {
		return name, nil
	}
	return "", fmt.Errorf("%s has no entry for %q; an entry %q takes all the rest", c.key, cmp.Or(m.Collection, m.Subject), Everything)
}
