package idtrack

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// Mark says where in its source a table stands.
type Mark struct {
	// Through is the time up to which every message has been observed, and Seq the last one's position.
	Through Time   `json:"through"`
	Seq     uint64 `json:"sequence,omitempty"`
	// Epoch is when the table was last reset, and Muted how far it had come by then.
	Epoch Time `json:"reset,omitzero"`
	Muted Time `json:"muted,omitzero"`
	// Silence is judged only up to Held until Through reaches HeldUntil, since reports may have been lost.
	Held      Time `json:"held,omitzero"`
	HeldUntil Time `json:"held_until,omitzero"`
}

// judged is the time up to which silence counts.
func (m Mark) judged() Time {
	if m.Through < m.HeldUntil {
		return m.Held
	}
	return m.Through
}

// recency orders tables, even across a reset, which sets Through back.
func (m Mark) recency() Time { return max(m.Epoch, m.Through) }

// State is a table, or what has changed in one, at one instant.
type State struct {
	Mark
	Entries iter.Seq[Entry]
	// Events await delivery; those up to the number Delivered no longer do.
	Events    []Event
	Delivered uint64
}

// Snapshot returns the whole table. It copies next to nothing, so it holds up nobody.
func (t *Table) Snapshot() State {
	t.mu.Lock()
	defer t.mu.Unlock()
	return State{Mark: t.mark, Entries: t.slots.snapshot(), Events: t.outbox.after(0), Delivered: t.outbox.delivered}
}

// changes returns what has changed since the last call.
func (t *Table) changes() State {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := State{
		Mark: t.mark, Entries: slices.Values(t.forPeers.take(math.MaxInt, &t.slots)),
		Events: t.outbox.after(t.sharedEvents), Delivered: t.outbox.delivered,
	}
	t.sharedEvents = t.outbox.last()
	return state
}

// unannounced returns up to limit of the entries that have waited longest since they changed.
func (t *Table) unannounced(limit int) []Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.forAnnouncing.take(limit, &t.slots)
}

// Adopt merges another whole table into this one, and takes over its undelivered events.
func (t *Table) Adopt(s State) { t.merge(s, true) }

// merge makes no events. Of each sender's two entries the later wins, as does the later mark.
// Tables on two sides of a reset do not mix: s, which is the leader's or the more recent, stays.
func (t *Table) merge(s State, whole bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.Epoch != t.mark.Epoch {
		t.clear()
		t.mark = Mark{Epoch: s.Epoch}
		t.revision++
	}
	if cmp.Or(cmp.Compare(s.Through, t.mark.Through), cmp.Compare(s.Seq, t.mark.Seq)) > 0 && s.Seq != t.mark.Seq {
		t.mark.Seq = s.Seq
		t.revision++
	}
	t.mark.Muted = max(t.mark.Muted, s.Muted)
	if s.HeldUntil > t.mark.HeldUntil {
		t.mark.Held, t.mark.HeldUntil = s.Held, s.HeldUntil
	}
	// The clock moves first, to free the room that the other table had.
	t.advance(s.Through, false)
	for e := range s.Entries {
		t.mergeEntry(e)
	}
	t.advance(s.Through, false)

	if t.rules.MaxEvents == 0 {
		return
	}
	if whole || len(s.Events) > 0 || s.Delivered != t.outbox.delivered {
		t.revision++
	}
	if whole {
		t.outbox.events, t.outbox.delivered = nil, 0
	}
	t.outbox.settle(s.Delivered)
	for _, e := range s.Events {
		if e.Number > t.outbox.last() {
			t.outbox.add(e)
		}
	}
	t.sharedEvents = t.outbox.last()
}

// hear merges one entry, and trusts that its author has judged silence up to judged.
func (t *Table) hear(e Entry, judged Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Silence that is already past is not news to be told.
	e.Advised = e.Advised || t.due(e) <= t.mark.judged()
	t.mergeEntry(e)
	if judged > 0 {
		t.advance(judged, false)
	}
}

func (t *Table) mergeEntry(e Entry) {
	if e.Name == "" || e.Seen == 0 || t.forgotten(e.Seen) {
		return
	}
	slot, known := t.index[e.Name]
	if !known {
		t.insert(e, false)
		t.revision++
		return
	}
	if own := t.slots.get(slot); e.supersedes(own) {
		e.Name = own.Name
		t.slots.set(slot, e)
		t.alarms.hasten(slot, t.due(e))
		t.revision++
	}
}
