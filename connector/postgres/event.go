package postgres

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// unknownValue stands for a large value that an update left alone and the
// server did not send. Readers of outboxx's events know it.
const unknownValue = `"__outboxx_unknown_value__"`

// value is one column of a row. The first three states are pgoutput's.
type value struct {
	state byte
	text  []byte
}

const (
	null      = 'n'
	unchanged = 'u'
	present   = 't'
	// withheld is a column that a deletion says nothing about.
	withheld = 0
)

// form is how a type's values look in JSON.
type form uint8

const (
	asString form = iota
	asNumber
	asBool
)

func formOf(typeOID uint32) form {
	switch typeOID {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.Float4OID, pgtype.Float8OID:
		return asNumber
	case pgtype.BoolOID:
		return asBool
	}
	return asString
}

type column struct {
	name string
	// label is the name as it stands in an object.
	label []byte
	form  form
}

func newColumn(name string, f form) column {
	return column{name: name, label: append(appendString(nil, []byte(name)), ':'), form: f}
}

// relation turns the rows of one table, in one shape, into messages.
type relation struct {
	subject, collection string
	// meta runs from the end of an event's data to its timestamp.
	meta    []byte
	columns []column
	// key indexes columns.
	key []int
}

func newRelation(stream, schema, name string, columns []column) *relation {
	r := &relation{
		subject:    subjects.Token(stream) + "." + subjects.Token(schema) + "." + subjects.Token(name),
		collection: schema + "." + name,
		columns:    columns,
	}
	r.meta = append(appendString([]byte(`},"meta":{"source":"postgres","resource":`), []byte(r.collection)), `,"timestamp":`...)
	return r
}

// keyFrom takes the key from the catalog's view of the table. A column that has
// another name in this shape was renamed, which leaves it in its place.
func (r *relation) keyFrom(t table) {
	r.key = nil
	for _, name := range t.key {
		i := slices.IndexFunc(r.columns, func(c column) bool { return c.name == name })
		if i < 0 {
			i = slices.Index(t.columns, name)
		}
		if i < 0 || i >= len(r.columns) {
			r.key = nil
			return
		}
		r.key = append(r.key, i)
	}
}

// appendKey appends the text of a single key column, or a JSON array of several.
func (r *relation) appendKey(dst []byte, row []value) []byte {
	switch {
	case len(r.key) == 0 || len(row) == 0:
		return dst
	case len(r.key) == 1:
		return append(dst, row[r.key[0]].text...)
	}
	separator := byte('[')
	for _, i := range r.key {
		dst = appendValue(append(dst, separator), r.columns[i].form, row[i])
		separator = ','
	}
	return append(dst, ']')
}

// encoder makes the messages of one transaction or snapshot after another.
type encoder struct {
	time time.Time
	// tail runs from an event's timestamp to its end.
	tail    []byte
	scratch []byte
}

func (e *encoder) begin(at time.Time, lsn pglogrepl.LSN) {
	e.time = at
	e.tail = append(strconv.AppendInt(e.tail[:0], at.Unix(), 10), `,"lsn":"`...)
	e.tail = append(appendLSN(e.tail, lsn), `"}}`...)
}

// message has no position yet. It keeps nothing of row or id.
func (e *encoder) message(r *relation, op string, row []value, id []byte) connector.Message {
	// One allocation holds both strings.
	e.scratch = r.appendKey(append(e.scratch[:0], id...), row)
	names := string(e.scratch)

	data := append(append(append(e.scratch[:0], `{"op":"`...), op...), `","data":{`...)
	empty := len(data)
	for i, v := range row {
		if v.state == withheld {
			continue
		}
		if len(data) > empty {
			data = append(data, ',')
		}
		data = appendValue(append(data, r.columns[i].label...), r.columns[i].form, v)
	}
	data = append(append(data, r.meta...), e.tail...)
	if cap(data) > readBuffer {
		e.scratch = nil // a large row keeps its buffer
	} else {
		e.scratch, data = data, bytes.Clone(data)
	}
	return connector.Message{
		Subject: r.subject, Collection: r.collection, Time: e.time,
		ID: names[:len(id)], Key: names[len(id):], Data: data,
	}
}

func appendValue(dst []byte, f form, v value) []byte {
	switch {
	case v.state == unchanged:
		return append(dst, unknownValue...)
	case v.state != present:
		return append(dst, "null"...)
	case f == asBool:
		return strconv.AppendBool(dst, string(v.text) == "t")
	case f == asNumber && finite(v.text):
		return append(dst, v.text...)
	}
	return appendString(dst, v.text)
}

// finite tells a number from NaN and the infinities, which JSON lacks.
func finite(number []byte) bool {
	return len(number) > 0 && '0' <= number[len(number)-1] && number[len(number)-1] <= '9'
}

func appendString(dst, text []byte) []byte {
	dst, _ = jsontext.AppendQuote(dst, text) // it reports invalid UTF-8, having replaced it
	return dst
}

// appendLSN is [pglogrepl.LSN.String] without the cost of fmt, which a busy server would ask for at each commit.
func appendLSN(dst []byte, lsn pglogrepl.LSN) []byte {
	start := len(dst)
	dst = strconv.AppendUint(append(strconv.AppendUint(dst, uint64(lsn>>32), 16), '/'), uint64(lsn&0xffffffff), 16)
	for i := start; i < len(dst); i++ {
		if dst[i] >= 'a' {
			dst[i] -= 'a' - 'A'
		}
	}
	return dst
}
