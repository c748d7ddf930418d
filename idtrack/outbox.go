package idtrack

import (
	"context"
	"slices"
	"sort"
)

// outbox holds events until they are delivered. An event is never changed in
// place, so a slice of them can be read without the table's lock.
type outbox struct {
	events []Event
	// delivered is the number up to which events need no more keeping.
	delivered uint64
	// bound is how many events are kept before merging starts, and room how many senders keep one after it.
	bound, room int
	survivors   int // of the last merge
	// arrival is closed by the next event. It is nil while nobody waits for one.
	arrival chan struct{}
}

func (o *outbox) last() uint64 {
	if len(o.events) == 0 {
		return o.delivered
	}
	return o.events[len(o.events)-1].Number
}

// add returns how many events gave way to a later one.
func (o *outbox) add(e Event) (merged int) {
	if o.arrival != nil {
		close(o.arrival)
		o.arrival = nil
	}
	o.events = append(o.events, e)
	// Waiting for twice the survivors keeps the cost of merging constant for each event.
	if len(o.events) > max(o.bound, 2*o.survivors) {
		return o.merge()
	}
	return 0
}

// merge keeps only each sender's latest event.
func (o *outbox) merge() (merged int) {
	var kept []Event
	known := map[string]struct{}{}
	for _, e := range slices.Backward(o.events) {
		if _, has := known[e.Name]; !has && len(kept) < o.room {
			known[e.Name] = struct{}{}
			kept = append(kept, e)
		}
	}
	slices.Reverse(kept)
	merged = len(o.events) - len(kept)
	o.events, o.survivors = kept, len(kept)
	return merged
}

func (o *outbox) after(number uint64) []Event {
	first := sort.Search(len(o.events), func(i int) bool { return o.events[i].Number > number })
	return slices.Clip(o.events[first:])
}

func (o *outbox) settle(number uint64) {
	o.delivered = max(o.delivered, number)
	o.events = o.events[len(o.events)-len(o.after(number)):]
	if len(o.events) == 0 {
		o.events, o.survivors = nil, 0
	}
}

// Undelivered returns up to limit of the oldest events that await [Table.Delivered].
// The caller must not change them.
func (t *Table) Undelivered(limit int) []Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clip(t.outbox.events[:min(limit, len(t.outbox.events))])
}

// AwaitEvents returns when an event awaits delivery, or ctx has ended.
func (t *Table) AwaitEvents(ctx context.Context) {
	t.mu.Lock()
	if len(t.outbox.events) > 0 {
		t.mu.Unlock()
		return
	}
	if t.outbox.arrival == nil {
		t.outbox.arrival = make(chan struct{})
	}
	arrival := t.outbox.arrival
	t.mu.Unlock()
	select {
	case <-arrival:
	case <-ctx.Done():
	}
}

// Delivered drops the events up to and including the given number.
func (t *Table) Delivered(number uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outbox.settle(number)
	t.revision++
}
