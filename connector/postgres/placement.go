package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/connector"
)

// placement is the fields of an event from which the target takes a document's id and routing.
type placement struct {
	KeyField     string `json:"key_field,omitempty"`
	RoutingField string `json:"routing_field,omitempty"`
}

func placementOf(env connector.Env) (p placement) {
	if placer, ok := env.Flow.TargetSettings.(connector.Placer); ok {
		p.KeyField, p.RoutingField = placer.PlacingFields()
	}
	return p
}

var _ connector.FieldTracker = (*Settings)(nil)

// TracksField implements [connector.FieldTracker]. A table that does not send a column's old value is refused.
func (s *Settings) TracksField(string) bool { return true }

// keepsDocuments tells a target that holds one document for each row from one that holds a log of events.
func keepsDocuments(env connector.Env) bool {
	_, keeps := env.Flow.TargetSettings.(connector.Namer)
	return keeps
}

// place works out which of the table's columns decide where its rows go.
func (t *table) place(env connector.Env) {
	p := placementOf(env)
	keyColumns := columnsRead(p.KeyField, t.columns)
	t.placing = slices.Concat(keyColumns, columnsRead(p.RoutingField, t.columns))

	switch {
	case p.KeyField == "" && t.keyIsDeferrable:
		t.contested = t.key
	case len(keyColumns) == 0, slices.ContainsFunc(keyColumns, t.isUnique):
	case !t.keyIsDeferrable && len(t.key) > 0 && firstNotIn(t.key, keyColumns) == "":
	case keepsDocuments(env) && takesWholeColumns(p.KeyField), len(keyColumns) == 1 && slices.Contains(t.deferred, keyColumns[0]):
		t.contested = keyColumns
	}
}

func (t table) isUnique(column string) bool { return slices.Contains(t.unique, column) }

// takesWholeColumns is false for a path into a column's JSON, by which no row can be looked up.
func takesWholeColumns(path string) bool { return !slices.Contains(pathNames(path), "@fromstr") }

// columnsRead returns those of columns that a gjson path into an event names.
func columnsRead(path string, columns []string) []string {
	names := pathNames(path)
	var read []string
	for i := 1; i < len(names); i++ {
		if names[i-1] == "data" && slices.Contains(columns, names[i]) {
			read = append(read, names[i])
		}
	}
	return read
}

// pathNames splits a gjson path at its punctuation.
func pathNames(path string) (names []string) {
	var name []byte
	for i := 0; i < len(path); i++ {
		switch {
		case path[i] == '\\' && i+1 < len(path):
			i++
			name = append(name, path[i])
		case strings.IndexByte(".|,:[]{}", path[i]) >= 0:
			names = append(names, string(name))
			name = name[:0]
		default:
			name = append(name, path[i])
		}
	}
	return append(names, string(name))
}

// requireSamePlacement stops a flow whose settings now put its documents elsewhere.
func (s *source) requireSamePlacement(v survey) error {
	was, now := v.record.Placement, placementOf(s.env)
	if was == nil || *was == now || !keepsDocuments(s.env) {
		return nil
	}
	return fmt.Errorf("%w: the documents were written with key_field %q and routing_field %q, and with other settings they would never be updated or deleted. "+
		"Put the settings back, or %s", connector.ErrFatal, was.KeyField, was.RoutingField, fillAfresh)
}
