package postgres

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pglogrepl"

	"github.com/streamreplicator/sr/connector"
)

// This file turns a change of one row into messages. Where it makes several,
// all but the last have a suffix on their ID; see [placeAfter].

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
	} else if kind == pglogrepl.MessageTypeDelete {
		f.short = true
	}
	if kind != pglogrepl.MessageTypeDelete {
		d.new = f.row(d.new, len(r.columns))
	}

	switch wants := r.table.wants; {
	case f.short:
	case kind == pglogrepl.MessageTypeInsert && wants.insert:
		d.emit(d.encoder.message(r, "INSERT", r.key, d.new, d.id))
	case kind == pglogrepl.MessageTypeDelete && wants.delete:
		return d.vacate(r, "")
	case kind == pglogrepl.MessageTypeUpdate && wants.update:
		return d.update(r)
	}
	return nil
}

func (d *decoder) update(r *relation) error {
	if r.keyIsHidden && r.table.wants.delete {
		return lostDocument(r.table)
	}
	for i, before := range d.old {
		if d.new[i].state == unchanged && before.state == present {
			d.new[i] = before
		}
	}
	// A target that keeps a document for each key would keep the old one for ever.
	if len(d.old) > 0 && r.table.wants.delete && r.moves(d.old, d.new) {
		if err := d.vacate(r, "d"); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(d.new, func(v value) bool { return v.state == unchanged }) {
		d.leaveGap(valuesLeftOut, r, d.new, d.id)
	} else {
		d.emit(d.encoder.message(r, "UPDATE", r.key, d.new, d.id))
	}
	return nil
}

// vacate deletes the old row's document. The ID of its last message ends in suffix.
func (d *decoder) vacate(r *relation, suffix string) error {
	if r.keyIsHidden || !hasAll(d.old, r.key) && len(r.table.key) > 0 && len(r.table.partitions) > 0 && keepsDocuments(d.env) {
		return lostDocument(r.table)
	}
	id := append(d.id, suffix...)
	for i, key := range r.otherKeys {
		if hasAll(d.old, key) {
			d.emit(d.encoder.deletion(r, key, d.old, strconv.AppendInt(append(id, 'k'), int64(i), 10)))
		}
	}
	if len(r.contested) == 0 || !hasAll(d.old, r.contested) {
		d.emit(d.encoder.deletion(r, r.key, d.old, id))
		return nil
	}
	d.emit(d.encoder.deletion(r, r.key, d.old, append(id, 'v')))
	d.leaveGap(otherHolder, r, d.old, id)
	return nil
}

func lostDocument(t table) error {
	return fmt.Errorf("%w: a row of table %s was updated or deleted while its replica identity lacked the key, so its document cannot be found. To go on, %s",
		connector.ErrFatal, t, fillAfresh)
}

// leaveGap keeps a place for a message that takes a look at the table.
func (d *decoder) leaveGap(kind gapKind, r *relation, row []value, id []byte) {
	kept := slices.Clone(row)
	for i := range kept {
		kept[i].text = bytes.Clone(kept[i].text)
		d.size += len(kept[i].text)
	}
	d.asks.gaps = append(d.asks.gaps, gap{kind: kind, at: len(d.out), relation: r, row: kept, commit: d.encoder.lsn, xid: d.xid})
	d.emit(connector.Message{ID: string(id), Time: d.encoder.time})
}
