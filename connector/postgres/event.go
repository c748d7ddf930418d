package postgres

import (
	"bytes"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/streamreplicator/sr/connector"
)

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

func (v value) isEmpty() bool { return v.state == present && len(v.text) == 0 }

// valueOf takes a column of a query's result.
func valueOf(text []byte) value {
	if text == nil {
		return value{state: null}
	}
	return value{present, text}
}

// form is how a type's values look in JSON.
type form uint8

const (
	asString form = iota
	asNumber
	// asFloat always has a fraction or an exponent, so that a reader who infers types does not take 10 for an integer.
	asFloat
	asBool
)

func formOf(typeOID uint32) form {
	switch typeOID {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID:
		return asNumber
	case pgtype.Float4OID, pgtype.Float8OID:
		return asFloat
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

// encoder makes the messages of one transaction or snapshot after another.
type encoder struct {
	time time.Time
	lsn  pglogrepl.LSN
	// tail runs from an event's timestamp to its end.
	tail    []byte
	scratch []byte
}

func (e *encoder) begin(at time.Time, lsn pglogrepl.LSN) {
	e.time, e.lsn = at, lsn
	e.tail = append(strconv.AppendInt(e.tail[:0], at.Unix(), 10), `,"lsn":"`...)
	e.tail = append(appendLSN(e.tail, lsn), `"}}`...)
}

// message has no position yet. It keeps nothing of row or id.
func (e *encoder) message(r *relation, op string, key []int, row []value, id []byte) connector.Message {
	// One allocation holds both strings.
	e.scratch = r.appendKey(append(e.scratch[:0], id...), key, row)
	names := string(e.scratch)

	data := append(append(append(e.scratch[:0], `{"op":"`...), op...), `","data":{`...)
	empty := len(data)
	for i, v := range row {
		if v.state == withheld || v.state == unchanged {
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

func (e *encoder) deletion(r *relation, key []int, row []value, id []byte) connector.Message {
	m := e.message(r, "DELETE", key, row, id)
	m.Op = connector.Delete
	return m
}

func appendValue(dst []byte, f form, v value) []byte {
	switch {
	case v.state != present:
		return append(dst, "null"...)
	case f == asBool:
		return strconv.AppendBool(dst, string(v.text) == "t")
	case f == asFloat && finite(v.text) && !bytes.ContainsAny(v.text, ".e"):
		return append(append(dst, v.text...), ".0"...)
	case f != asString && finite(v.text):
		return append(dst, v.text...)
	}
	return appendString(dst, v.text)
}

// finite tells a number from NaN and the infinities, which JSON lacks.
func finite(number []byte) bool {
	return len(number) > 0 && '0' <= number[len(number)-1] && number[len(number)-1] <= '9'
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
