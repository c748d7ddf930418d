package postgres

import (
	"errors"
	"fmt"
	"math"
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
	// rekeyed says that the snapshot has moved the documents of the tables with former keys.
	rekeyed bool
	// relations holds nil for a table that the publication has and the flow does not want.
	relations map[uint32]*relation
	domains   map[uint32]form
	// sought is where the target is, until that transaction has come. All before it is left out.
	sought place

	position           pglogrepl.LSN
	token, tokenSuffix string

	inTransaction bool
	xid           uint32
	idPrefix      []byte
	// changes counts the transaction's changes so far, and the first skip of them are left out.
	changes, skip uint64

	encoder      encoder
	old, new     []value
	id           []byte
	asks         questions
	out          []connector.Message
	size         int
	lastIsOfThis bool
}

func newDecoder(env connector.Env, tables []table) *decoder {
	d := &decoder{
		env: env, byOID: map[uint32]table{}, byName: map[string]table{},
		relations: map[uint32]*relation{}, domains: map[uint32]form{},
	}
	for _, t := range tables {
		d.byOID[t.oid], d.byName[t.quoted()] = t, t
	}
	return d
}

// take returns the messages so far, which are valid until the next are decoded, and what has to be asked before they go on.
func (d *decoder) take() ([]connector.Message, questions) {
	out, asks := d.out, d.asks
	d.asks = questions{}
	d.out, d.size, d.lastIsOfThis = d.out[:0], 0, false
	return out, asks
}

// afterSnapshot is told that the snapshot has been read.
func (d *decoder) afterSnapshot() {
	d.rekeyed = true
	for _, r := range d.relations {
		if r != nil {
			r.usePresentKey()
		}
	}
	d.tokenSuffix = ""
	d.moveTo(d.position)
	d.mark()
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
		err = d.relation(f)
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
	d.xid = f.uint32()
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
	f.time()
	if f.short {
		return
	}
	d.inTransaction = false
	if d.seeking() {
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
	case name == "int2", name == "int4", name == "int8":
		d.domains[oid] = asNumber
	case name == "float4", name == "float8":
		d.domains[oid] = asFloat
	}
}

// relation learns a table's shape, which the server sends before its first change and after each ALTER.
func (d *decoder) relation(f *fields) error {
	oid, schema, name, identity := f.uint32(), f.string(), f.string(), f.byte()
	var columns []column
	var identifying []int
	for i := range f.count() {
		flags, name, typeOID := f.byte(), f.string(), f.uint32()
		f.bytes(4) // the type's modifier
		if f.short {
			return nil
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
		return nil
	}
	// Under the identity FULL every column is flagged, so only the catalog knows the key.
	if identity == 'f' {
		identifying = nil
	}
	r := newRelation(d.env.Flow.Stream, t, columns, identifying)
	hasUnknownKey := len(t.formerKeys) == 0 && placementOf(d.env).KeyField == "" && r.hidesKey()
	switch {
	case hasUnknownKey && keepsDocuments(d.env):
		r.key, r.keyIsHidden = r.find(t.key), true
	case hasUnknownKey && t.wants.read && t.wants.delete:
		if err := r.backlogKey(); err != nil {
			return err
		}
	}
	if !d.rekeyed {
		r.useFormerKey()
	}
	d.asks.describedIn = append(d.asks.describedIn, d.xid)
	d.relations[oid] = r
	return nil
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

func (d *decoder) truncate(f *fields) error {
	count := f.uint32()
	f.byte() // CASCADE and RESTART IDENTITY
	for ; count > 0 && !f.short; count-- {
		r, err := d.next(f.uint32())
		if err != nil {
			return err
		}
		if r != nil && r.table.wants.truncate {
			d.env.Logger.Warn("a table was truncated: one event says so, and its rows get no deletions", "table", r.collection)
			d.emit(d.encoder.message(r, "TRUNCATE", nil, nil, d.id))
			d.out[len(d.out)-1].Barrier = true
		}
	}
	return nil
}

func (d *decoder) emit(m connector.Message) {
	m.Position.Token = d.token
	d.out = append(d.out, m)
	d.size += len(m.Data)
	d.lastIsOfThis = true
}
