package postgres

import (
	"bytes"
	"slices"

	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// relation is one table in one shape. Its keys are indices into columns.
type relation struct {
	table               table
	subject, collection string
	// meta runs from the end of an event's data to its timestamp.
	meta    []byte
	columns []column
	// identifying are the columns that the server names as the replica identity, unless that is the whole row.
	identifying []int

	// key is what rows go out under. A deletion goes out under otherKeys too.
	key       []int
	otherKeys [][]int
	// keyIsHidden says that an update or a deletion does not tell which document the row had.
	keyIsHidden bool
	// placing and contested are as in [table].
	placing, contested []int
}

func newRelation(stream string, t table, columns []column, identifying []int) *relation {
	r := &relation{
		table:       t,
		subject:     subjects.Token(stream) + "." + subjects.Token(t.schema) + "." + subjects.Token(t.name),
		collection:  t.String(),
		columns:     columns,
		identifying: identifying,
	}
	r.meta = append(appendString([]byte(`},"meta":{"source":"postgres","resource":`), []byte(r.collection)), `,"timestamp":`...)
	r.placing = r.find(t.placing)
	r.contested = r.find(t.contested)
	if t.keyWasRebuilt && len(identifying) == 0 && t.isSelectable() && !t.secured {
		r.contested = r.find(t.key)
	}
	r.usePresentKey()
	return r
}

func (r *relation) index(name string) int {
	return slices.IndexFunc(r.columns, func(c column) bool { return c.name == name })
}

// find returns nil unless this shape has all the columns. One that has
// another name here was renamed, which leaves it in its place.
func (r *relation) find(names []string) (found []int) {
	for _, name := range names {
		i := r.index(name)
		if i < 0 {
			i = slices.Index(r.table.columns, name)
		}
		if i < 0 || i >= len(r.columns) {
			return nil
		}
		found = append(found, i)
	}
	return found
}

// usePresentKey takes the key that the catalog has, unless this shape is from a time when the table had another.
func (r *relation) usePresentKey() {
	r.key, r.otherKeys = r.find(r.table.key), nil
	notIdentifying := func(name string) bool { return !slices.Contains(r.identifying, r.index(name)) }
	if len(r.identifying) > 0 && (len(r.key) == 0 || slices.ContainsFunc(r.table.key, notIdentifying)) {
		r.key = r.identifying
	}
}

// hidesKey reports whether this shape has the table's key, and a replica identity that lacks part of it.
func (r *relation) hidesKey() bool {
	isAbsent := func(name string) bool { return r.index(name) < 0 }
	return len(r.table.key) > 0 && !slices.ContainsFunc(r.table.key, isAbsent) && !slices.Equal(r.key, r.find(r.table.key))
}

// formerKeys are those of the table's that this shape has.
func (r *relation) formerKeys() (keys [][]int) {
	for _, names := range r.table.formerKeys {
		if key := r.find(names); key != nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// useFormerKey is for the changes before the snapshot that moves the table's documents.
func (r *relation) useFormerKey() {
	keys := r.formerKeys()
	if len(keys) == 0 {
		return
	}
	if present := r.find(r.table.key); present != nil {
		keys = append(keys, present)
	}
	r.key, r.otherKeys = keys[0], keys[1:]
}

// appendKey appends the text of a single key column, or a JSON array of several.
// An empty text is an array too, since a message with an empty key has none.
func (r *relation) appendKey(dst []byte, key []int, row []value) []byte {
	switch {
	case len(key) == 0 || len(row) == 0:
		return dst
	case len(key) == 1 && !row[key[0]].isEmpty():
		return append(dst, row[key[0]].text...)
	}
	separator := byte('[')
	for _, i := range key {
		form := r.columns[i].form
		if form == asFloat { // a key has the server's own digits
			form = asNumber
		}
		dst = appendValue(append(dst, separator), form, row[i])
		separator = ','
	}
	return append(dst, ']')
}

// moves reports whether an update takes the row's document to another id or routing.
func (r *relation) moves(before, after []value) bool {
	changed := func(i int) bool { return before[i].state != withheld && !bytes.Equal(before[i].text, after[i].text) }
	keyChanged := func(key []int) bool { return slices.ContainsFunc(key, changed) }
	// A row with no value to place it by has had no document.
	placingChanged := hasAll(before, r.placing) && keyChanged(r.placing)
	return keyChanged(r.key) || slices.ContainsFunc(r.otherKeys, keyChanged) || placingChanged
}

// hasAll reports whether row has a value in each of these columns.
func hasAll(row []value, columns []int) bool {
	return !slices.ContainsFunc(columns, func(i int) bool { return row[i].state != present })
}
