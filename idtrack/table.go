package idtrack

import (
	"cmp"
	"iter"
	"sync"
	"time"
)

// leastGap is more than passes between two words from a source that is read live.
const leastGap = time.Second

// Rules are a table's settings.
type Rules struct {
	// Warn is the silence before a [Timeout], and Forget the silence before an [Expire].
	Warn, Forget time.Duration
	MaxSenders   int
	// MaxEvents is how many undelivered events are kept before each sender's are
	// merged into its latest. With 0, none is kept at all.
	MaxEvents int
}

// nameBudget is how many bytes all names together may take: ample for real
// ones, and a bound on what the longest can cost.
func (r Rules) nameBudget() int64 { return max(64<<20, 256*int64(min(r.MaxSenders, 1<<30))) }

// Table holds a flow's senders, and the events that await delivery. It is safe for concurrent use.
type Table struct {
	rules Rules

	mu sync.Mutex
	senders
	mark   Mark
	outbox outbox
	// former is the table before a reset, until the replay has caught up with it.
	former           iter.Seq[Entry]
	revision, merged uint64
	// gapsSince is when the present run of messages that each follow a gap began, or 0.
	gapsSince Time
	// sharedEvents is the number of the last event that peers were told of.
	sharedEvents uint64
}

// senders is the part of a table that a reset empties.
type senders struct {
	index     map[string]int32
	slots     slots
	alarms    alarms
	nameBytes int64
	// The two kinds of gossip each work through the changes at their own pace.
	forPeers, forAnnouncing journal
}

// NewTable returns an empty table.
func NewTable(rules Rules) *Table {
	t := &Table{rules: rules, outbox: outbox{bound: rules.MaxEvents, room: max(rules.MaxEvents, rules.MaxSenders)}}
	t.clear()
	return t
}

func (t *Table) clear() { t.senders, t.former = senders{index: map[string]int32{}}, nil }

// Standing is what the table makes of a message.
type Standing uint8

// The standings.
const (
	Known    Standing = iota // its sender has an entry
	Unknown                  // its sender has none, and there is room for one
	NoRoom                   // its sender has none, and the table is full
	Late                     // so old that its sender would be forgotten already
	Repeated                 // as old as that, and confirmed once before
)

// Lookup says where the sender of s stands, were there that many more newcomers in the table.
func (t *Table) Lookup(s Sighting, newcomers int) (Entry, Standing) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slot, known := t.index[s.Name]; known {
		return t.slots.get(slot), Known
	}
	switch late := t.forgotten(s.At); {
	case late && s.Seq != 0 && s.Seq <= t.mark.Seq:
		return Entry{}, Repeated
	case late:
		return Entry{}, Late
	case !t.hasRoom(s.Name, newcomers):
		return Entry{}, NoRoom
	}
	return Entry{}, Unknown
}

func (t *Table) forgotten(seen Time) bool { return seen.Add(t.rules.Forget) <= t.mark.judged() }

func (t *Table) hasRoom(name string, newcomers int) bool {
	return len(t.index)+newcomers < t.rules.MaxSenders && t.nameBytes+int64(len(name)) <= t.rules.nameBudget()
}

// Observe records confirmed messages, in source order. Observing one again changes nothing.
func (t *Table) Observe(sightings ...Sighting) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.revision++
	for _, s := range sightings {
		// A replay does not set the position back, but a recreated source does.
		if s.At > t.mark.Through || s.Seq > t.mark.Seq && !t.forgotten(s.At) {
			t.mark.Seq = s.Seq
		}
		t.allowForGap(s)
		t.advance(s.At, true)
		if s.Name != "" && !t.forgotten(s.At) {
			t.observe(s)
		}
	}
}

// allowForGap gives every sender time to report again after a stretch whose messages are
// gone, as they are after an outage from a stream that keeps only each subject's last.
func (t *Table) allowForGap(s Sighting) {
	if !s.AfterGap || s.At <= max(t.mark.Through, t.mark.Muted) {
		t.gapsSince = 0
		return
	}
	t.gapsSince = cmp.Or(t.gapsSince, t.mark.Through, s.At)
	if s.At > t.gapsSince.Add(max(t.rules.Warn/10, leastGap)) {
		t.mark.Held, t.mark.HeldUntil = t.mark.judged(), s.At.Add(t.rules.Warn)
	}
}

func (t *Table) observe(s Sighting) {
	slot, known := t.index[s.Name]
	if !known {
		if t.insert(Entry{}.After(s), true) {
			t.emit(Event{Kind: New, Name: s.Name, At: s.At, Seen: s.At})
		}
		return
	}
	before := t.slots.get(slot)
	s.Name = before.Name // one copy of the name serves the index and the entry
	after := before.After(s)
	if after == before {
		return
	}
	t.slots.set(slot, after)
	t.changed(slot)
	if before.Advised && !after.Advised {
		t.alarms.hasten(slot, t.due(after))
		t.emit(Event{Kind: Recover, Name: s.Name, At: s.At, Seen: before.Seen})
	}
}

func (t *Table) insert(e Entry, news bool) bool {
	if !t.hasRoom(e.Name, 0) {
		return false
	}
	slot := t.slots.allocate()
	t.slots.set(slot, e)
	t.index[e.Name] = slot
	t.nameBytes += int64(len(e.Name))
	t.alarms.add(slot, t.due(e))
	if news {
		t.changed(slot)
	}
	return true
}

func (t *Table) changed(slot int32) {
	t.forPeers.note(slot)
	t.forAnnouncing.note(slot)
}

// due is when the sender's silence next means something.
func (t *Table) due(e Entry) Time {
	if e.Advised {
		return e.Seen.Add(t.rules.Forget)
	}
	return e.Seen.Add(min(t.rules.Warn, t.rules.Forget))
}

// Advance says that every message up to now has been observed, so silence can be judged that far.
func (t *Table) Advance(now Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.gapsSince = 0
	t.advance(now, true)
}

// advance makes events only when leading: a follower's leader has made them already.
func (t *Table) advance(now Time, leading bool) {
	if t.former != nil && now >= t.mark.Muted {
		former := t.former
		t.former = nil
		t.advance(t.mark.Muted, false)
		t.restore(former)
	}
	t.mark.Through = max(t.mark.Through, now)
	for {
		first, ringing := t.alarms.ringing(t.mark.judged())
		if !ringing {
			return
		}
		e := t.slots.get(first.slot)
		event := Event{Name: e.Name, At: t.due(e), Seen: e.Seen}
		switch {
		case event.At > first.at:
			t.alarms.snooze(event.At)
			continue
		case e.Advised:
			event.Kind = Expire
			t.alarms.dismiss()
			t.slots.release(first.slot)
			delete(t.index, e.Name)
			t.nameBytes -= int64(len(e.Name))
		default:
			event.Kind, e.Advised = Timeout, true
			t.slots.set(first.slot, e)
			t.alarms.snooze(t.due(e))
		}
		t.revision++
		if leading {
			t.forAnnouncing.note(first.slot)
			t.emit(event)
		}
	}
}

func (t *Table) emit(e Event) {
	if t.rules.MaxEvents > 0 && e.At > t.mark.Muted {
		e.Number = t.outbox.last() + 1
		t.merged += uint64(t.outbox.add(e))
	}
}

// Reset empties the table for a replay from the source's start, which makes
// no events until it is past what the table had already seen.
func (t *Table) Reset(now Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	former := t.former
	if former == nil {
		former = t.slots.snapshot()
	}
	t.clear()
	t.former = former
	t.mark = Mark{Epoch: max(now, t.mark.recency()+1), Muted: max(t.mark.Muted, t.mark.Through)}
	t.revision++
}

// restore brings back the senders that the replay did not meet, since the
// source no longer holds their messages. The new target has no copy of them.
func (t *Table) restore(former iter.Seq[Entry]) {
	for e := range former {
		if _, known := t.index[e.Name]; !known {
			e.Copied = 0
			t.insert(e, true)
		}
	}
}

// Stats are a table's figures at one moment.
type Stats struct {
	Mark
	Senders, Undelivered int
	// Merged counts the events that gave way to a later one. A follower leaves that to its leader.
	Merged uint64
	// Revision rises with every change, other than the mere passing of time.
	Revision uint64
}

// Stats returns the table's figures.
func (t *Table) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Stats{Mark: t.mark, Senders: len(t.index), Undelivered: len(t.outbox.events), Merged: t.merged, Revision: t.revision}
}
