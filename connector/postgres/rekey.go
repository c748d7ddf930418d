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
}

// recordedKey is how the record holds a key of the table.
func (t table) recordedKey(names []string) []keyColumn {
	key := make([]keyColumn, len(names))
	for i, name := range names {
		key[i] = keyColumn{name, t.keyNumbers[slices.Index(t.key, name)]}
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
		if i < 0 {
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
		for _, key := range was.Keys {
			names, widened := t.withinKey(key, was.OID == t.oid)
			switch {
			case widened && len(names) == len(t.key):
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
	return fmt.Errorf("%w: the key of table %s has changed from (%s) to (%s), so its documents would never be updated or deleted. %s",
		connector.ErrFatal, t, was, strings.Join(t.key, ", "), remedy)
}
