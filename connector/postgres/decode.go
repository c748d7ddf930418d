package postgres

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/streamreplicator/sr/connector"
)

var errOtherHistory = errors.New("the server's log no longer has the last change that was copied, so the slot is read again from its own position")

// decoder turns version 1 of pgoutput into messages. It does no I/O, and holds
// nothing of a transaction but a count, so one of any size passes.
//
// A message's position is the end of the last transaction that is complete with
// it. A marker has the ID of the change before it.
type decoder struct {
	env connector.Env
	// byOID and byName are the flow's tables.
	byOID  map[uint32]table
	byName map[string]table
	wants  struct{ insert, update, delete, truncate bool }
	// relations holds nil for a table that the publication has and the flow does not want.
	relations map[uint32]*relation
	domains   map[uint32]form
	// sought is where the target is, until that transaction has come. All before it is left out.
	sought place

	position           pglogrepl.LSN
	token, tokenSuffix string

	inTransaction bool
	idPrefix      []byte
	// changes counts the transaction's changes so far, and the first skip of them are left out.
	changes, skip uint64

	encoder      encoder
	old, new     []value
	id, oldKey   []byte
	newKey       []byte
	out          []connector.Message
	size         int
	lastIsOfThis bool
}

func newDecoder(env connector.Env, operations []string, tables []table) *decoder {
	d := &decoder{
		env: env, byOID: map[uint32]table{}, byName: map[string]table{},
		relations: map[uint32]*relation{}, domains: map[uint32]form{},
	}
	for _, t := range tables {
		d.byOID[t.oid], d.byName[t.quoted()] = t, t
	}
	d.wants.insert, d.wants.update = slices.Contains(operations, opInsert), slices.Contains(operations, opUpdate)
	d.wants.delete, d.wants.truncate = slices.Contains(operations, opDelete), slices.Contains(operations, opTruncate)
	return d
}

// take returns the messages so far, which are valid until the next are decoded.
func (d *decoder) take() []connector.Message {
	out := d.out
	d.out, d.size, d.lastIsOfThis = d.out[:0], 0, false
	return out
}

func (d *decoder) moveTo(lsn pglogrepl.LSN) {
	var buffer [40]byte
	d.position = max(d.position, lsn)
	d.token = string(append(appendLSN(buffer[:0], d.position), d.tokenSuffix...))
}

// skipTo is told, between transactions, that the log has nothing for the flow before lsn.
func (d *decoder) skipTo(lsn pglogrepl.LSN) error {
	switch {
	case d.seeking() && lsn > d.sought.commit:
		return errOtherHistory
	case !d.seeking() && lsn > d.position:
		d.moveTo(lsn)
		d.mark()
	}
	return nil
}

// caughtUp is told that no transaction from before now is yet to come.
func (d *decoder) caughtUp(now time.Time) {
	d.encoder.time = now
	d.mark()
}

func (d *decoder) mark() {
	if n := len(d.out); n > 0 && d.out[n-1].Kind == connector.Marker {
		d.out = d.out[:n-1]
	}
	d.out = append(d.out, connector.Message{
		Kind: connector.Marker, ID: string(d.id), Time: d.encoder.time, Position: connector.Position{Token: d.token},
	})
}

func (d *decoder) decode(message []byte) (err error) {
	f := &fields{rest: message}
	kind := pglogrepl.MessageType(f.byte())
	switch kind {
	case pglogrepl.MessageTypeBegin:
		err = d.begin(f)
	case pglogrepl.MessageTypeCommit:
		d.commit(f)
	case pglogrepl.MessageTypeType:
		d.domain(f)
	case pglogrepl.MessageTypeRelation:
		d.relation(f)
	case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
		err = d.change(kind, f)
	case pglogrepl.MessageTypeTruncate:
		err = d.truncate(f)
	case pglogrepl.MessageTypeOrigin:
	default:
		f.short = true
	}
	if f.short {
		return fmt.Errorf("the server sent a pgoutput message of type %q that cannot be read", rune(kind))
	}
	return err
}

// resumeAfter leaves out all up to p, if the server is about to repeat that: it repeats a transaction
// from its start, and after a restart also many whole ones, since it seldom saves a slot.
func (d *decoder) resumeAfter(p place, v slot) {
	if p.commit >= v.confirmed && p.commit < v.end && p.after(d.sought) {
		d.sought = p
	}
}

func (d *decoder) seeking() bool { return d.sought != place{} }

func (d *decoder) begin(f *fields) error {
	commit, at := f.lsn(), f.time()
	d.encoder.begin(at, commit)
	d.idPrefix = appendIDPrefix(d.idPrefix[:0], commit, at)
	d.id = append(append(d.id[:0], d.idPrefix...), '0')
	d.inTransaction, d.lastIsOfThis, d.changes, d.skip = true, false, 0, 0
	switch {
	case !d.seeking():
	case commit < d.sought.commit:
		d.skip = math.MaxUint64
	case string(d.idPrefix) == d.sought.idPrefix:
		d.skip, d.sought = d.sought.changes, place{}
	default:
		// Nothing that was left out has been confirmed, so the next attempt can still read it.
		return errOtherHistory
	}
	return nil
}

func (d *decoder) commit(f *fields) {
	f.bytes(1 + 8) // flags, and the start of the commit record
	end := f.lsn()
	if f.time(); f.short {
		return
	}
	if d.inTransaction = false; d.seeking() {
		return
	}
	d.moveTo(end)
	if d.lastIsOfThis {
		d.out[len(d.out)-1].Position.Token = d.token
	} else {
		d.mark()
	}
	d.lastIsOfThis = false
}

// domain learns of a type that is not built in. A domain is sent under the name of its base type.
func (d *decoder) domain(f *fields) {
	oid, schema, name := f.uint32(), f.string(), f.string()
	switch {
	case schema != "":
	case name == "bool":
		d.domains[oid] = asBool
	case slices.Contains([]string{"int2", "int4", "int8", "float4", "float8"}, name):
		d.domains[oid] = asNumber
	}
}

// relation learns a table's shape, which the server sends before its first change and after each ALTER.
func (d *decoder) relation(f *fields) {
	oid, schema, name, identity := f.uint32(), f.string(), f.string(), f.byte()
	var columns []column
	var identifying []int
	for i := range f.count() {
		flags, name, typeOID := f.byte(), f.string(), f.uint32()
		if f.bytes(4); f.short { // the type's modifier
			return
		}
		columns = append(columns, newColumn(name, max(formOf(typeOID), d.domains[typeOID])))
		if flags&1 != 0 {
			identifying = append(identifying, i)
		}
	}

	// A backlog may hold an earlier table under the name, or the table under an earlier name.
	t, wanted := d.byName[quoteName(schema, name)]
	if !wanted {
		t, wanted = d.byOID[oid]
	}
	if !wanted {
		d.relations[oid] = nil
		return
	}
	r := newRelation(d.env.Flow.Stream, t.schema, t.name, columns)
	// Under the identity FULL every column is flagged, so only the catalog knows the key.
	if r.key = identifying; identity == 'f' || len(identifying) == 0 {
		r.keyFrom(t)
	}
	d.relations[oid] = r
}

// next counts a change of the table oid, and returns nil if it is to be left out.
func (d *decoder) next(oid uint32) (*relation, error) {
	r, known := d.relations[oid]
	if !known || !d.inTransaction {
		return nil, fmt.Errorf("the server sent a change to relation %d before its description or outside a transaction", oid)
	}
	d.changes++
	d.id = strconv.AppendUint(append(d.id[:0], d.idPrefix...), d.changes, 10)
	if d.changes <= d.skip {
		return nil, nil
	}
	return r, nil
}

func (d *decoder) change(kind pglogrepl.MessageType, f *fields) error {
	r, err := d.next(f.uint32())
	if r == nil {
		return err
	}
	d.old, d.new = d.old[:0], d.new[:0]
	tag := f.byte()
	if tag == 'K' || tag == 'O' {
		d.old = f.row(d.old, len(r.columns))
		for i := range d.old {
			if tag == 'K' && d.old[i].state == null {
				d.old[i].state = withheld // not part of the key, whatever it held
			}
		}
		if kind == pglogrepl.MessageTypeUpdate {
			f.byte()
		}
	}
	if kind != pglogrepl.MessageTypeDelete {
		d.new = f.row(d.new, len(r.columns))
	}

	switch {
	case f.short:
	case kind == pglogrepl.MessageTypeInsert && d.wants.insert:
		d.emit(r, "INSERT", connector.Put, d.new, d.id)
	case kind == pglogrepl.MessageTypeDelete && d.wants.delete:
		d.emit(r, "DELETE", connector.Delete, d.old, d.id)
	case kind == pglogrepl.MessageTypeUpdate && d.wants.update:
		d.update(r)
	}
	return nil
}

func (d *decoder) update(r *relation) {
	for i, before := range d.old {
		if d.new[i].state == unchanged && before.state == present {
			d.new[i] = before
		}
	}
	// A target that keeps a document for each key would keep the old key for ever.
	if len(d.old) > 0 && d.wants.delete {
		d.oldKey, d.newKey = r.appendKey(d.oldKey[:0], d.old), r.appendKey(d.newKey[:0], d.new)
		if !bytes.Equal(d.oldKey, d.newKey) {
			d.emit(r, "DELETE", connector.Delete, d.old, append(d.id, 'd'))
		}
	}
	d.emit(r, "UPDATE", connector.Put, d.new, d.id)
}

func (d *decoder) truncate(f *fields) error {
	count := f.uint32()
	f.byte() // CASCADE and RESTART IDENTITY
	for ; count > 0 && !f.short; count-- {
		r, err := d.next(f.uint32())
		if err != nil {
			return err
		}
		if r != nil && d.wants.truncate {
			d.env.Logger.Warn("a table was truncated: one event says so, and its rows get no deletions", "table", r.collection)
			d.emit(r, "TRUNCATE", connector.Put, nil, d.id)
			d.out[len(d.out)-1].Barrier = true
		}
	}
	return nil
}

func (d *decoder) emit(r *relation, name string, op connector.Op, row []value, id []byte) {
	m := d.encoder.message(r, name, row, id)
	m.Op, m.Position.Token = op, d.token
	d.out, d.size, d.lastIsOfThis = append(d.out, m), d.size+len(m.Data), true
}
