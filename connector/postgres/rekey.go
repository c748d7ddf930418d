package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/connector"
)

// When a table's key changes, so do the ids of its documents. If the key was widened,
// each row still tells its former id, and a snapshot can move the documents:
//
//   - Until the snapshot, rows go on under the narrowest former key.
//   - The snapshot deletes each row under its former keys, and writes it under the new one.
//   - Until the target has all of that, a deletion goes out under every key, since an
//     interrupted snapshot may have moved the row already.
//
// After any other change of key, a deletion no longer tells the former id.

const fillAfresh = "empty the target, run sr admin drop-slot for this flow, and start it with snapshot: true"

// keyColumn is a column of a recorded key. Its number still finds it after a rename.
type keyColumn struct {
	Name   string `json:"name"`
	Number int    `json:"number"`
	// Kind is the same for types that write a value alike.
	Kind string `json:"kind"`
}

const (
	numberKind = "number"
	textKind   = "text"
	// kindOfType is the kind of a row of pg_type. A domain has the output function of its base type.
	kindOfType = `case typcategory when 'N' then '` + numberKind + `' when 'S' then '` + textKind + `' when 'E' then '` + textKind + `' else typoutput::text end`
)

// keepsText reports whether a key's text can have stayed the same, now that the column is of that kind.
// Text can hold any value as it was, but in a key of several columns a number then gains quotes.
func (c keyColumn) keepsText(kind string, alone bool) bool {
	hasText := c.Kind == textKind || kind == textKind
	hasNumber := c.Kind == numberKind || kind == numberKind
	return c.Kind == kind || hasText && (alone || !hasNumber)
}

// recordedKey is how the record holds a key of the table.
func (t table) recordedKey(names []string) []keyColumn {
	key := make([]keyColumn, len(names))
	for i, name := range names {
		at := slices.Index(t.key, name)
		key[i] = keyColumn{name, t.keyNumbers[at], t.keyKinds[at]}
	}
	return key
}

// withinKey returns the present names of a recorded key's columns, if the table's key has them all.
func (t table) withinKey(recorded []keyColumn, sameTable bool) (names []string, ok bool) {
	for _, column := range recorded {
		i := slices.Index(t.key, column.Name)
		if i < 0 && sameTable {
			i = slices.Index(t.keyNumbers, column.Number)
		}
		if i < 0 || !column.keepsText(t.keyKinds[i], len(recorded) == 1) {
			return nil, false
		}
		names = append(names, t.key[i])
	}
	return names, len(names) < len(t.key) || slices.Equal(names, t.key)
}

// followKeys gives each table the former keys that its documents have to be moved from.
// Where they cannot be moved it fails, or for a log of events notes the table in v.rekeyed.
func (s *source) followKeys(v *survey) error {
	if placementOf(s.env).KeyField != "" {
		return nil
	}
	for i := range v.tables {
		t := &v.tables[i]
		was := v.record.Tables[t.quoted()]
		for _, key := range s.backlogKeys.before(t.quoted(), was.Keys) {
			names, widened := t.withinKey(key, was.OID == t.oid)
			switch {
			case widened && len(names) == len(t.key):
				t.keyWasRebuilt = keepsDocuments(s.env) && (was.KeyWasRebuilt || was.PrimaryKey != t.primaryKey)
			case widened && t.wants.read && (t.wants.delete || keepsDocuments(s.env)):
				t.formerKeys = append(t.formerKeys, names)
			case keepsDocuments(s.env):
				return keyChanged(*t, key, widened)
			default:
				v.rekeyed = append(v.rekeyed, t.String())
			}
		}
	}
	return nil
}

func keyChanged(t table, former []keyColumn, widened bool) error {
	var names []string
	for _, column := range former {
		names = append(names, column.Name)
	}
	was := strings.Join(names, ", ")
	if len(t.key) == 0 { // not fatal, since it may be between two statements of a migration
		return fmt.Errorf("table %s no longer has a key, and its documents have ids from (%s): give it one again", t, was)
	}
	remedy := "Put the key back, or " + fillAfresh
	if widened {
		remedy = "Set snapshot: true, and they are moved to their new ids"
	}
	change := fmt.Sprintf("from (%s) to (%s)", was, strings.Join(t.key, ", "))
	if slices.Equal(names, t.key) {
		change = fmt.Sprintf("its type in (%s)", was)
	}
	return fmt.Errorf("%w: the key of table %s has changed %s, so its documents would never be updated or deleted. %s",
		connector.ErrFatal, t, change, remedy)
}
