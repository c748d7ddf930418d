package jetstream

import (
	"sync"
	"time"
)

const (
	// maxDelay is how far a flow may fall behind before it needs fast batches.
	maxDelay = 2 * time.Second
	// minCost is the least that one message is taken to cost, however near the target is.
	minCost = 500 * time.Microsecond
)

// demand tells whether a flow would fall behind if it sent one message at a time.
// It judges in the same way while the flow sends batches.
type demand struct {
	mu        sync.Mutex
	roundTrip time.Duration
	// doneAt is when all that was written would have been stored.
	doneAt time.Time
	// idleAt is when a write last found nothing before it.
	idleAt   time.Time
	neededAt time.Time
	// wasNeeded stays set when neededAt is forgotten.
	wasNeeded bool
}

// measured takes a time that the target took to answer. The shortest is the link's own.
// If it shows that messages cost far less than was thought, the need is judged anew, so that one slow answer does not turn batches on.
func (d *demand) measured(roundTrip time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.cost()
	if d.roundTrip == 0 || roundTrip < d.roundTrip {
		d.roundTrip = roundTrip
	}
	if d.cost() < before/2 {
		d.doneAt, d.neededAt = time.Time{}, time.Time{}
	}
}

// cost is the time allowed for one message: twice the round trip, since a link that is more than half in use has no time to catch up.
func (d *demand) cost() time.Duration { return max(2*d.roundTrip, minCost) }

// wrote counts messages, behind which backlog more are waiting, and reports whether they need the speed.
// busy says that earlier ones are not yet confirmed.
func (d *demand) wrote(count int, backlog uint64, busy bool, now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	cost := d.cost()
	delay := max(d.doneAt.Sub(now), 0) + time.Duration(count)*cost
	d.doneAt = now.Add(min(delay, maxDelay))
	if !busy {
		d.idleAt = now
	}
	isBehind := delay > maxDelay || backlog > uint64((maxDelay-delay)/cost)
	neverRests := now.Sub(d.idleAt) > maxDelay // as with a slow disk, which a round trip does not show
	if isBehind || neverRests {
		d.neededAt, d.wasNeeded = now, true
	}
	return isBehind || neverRests
}

// presume takes the speed to be needed now, unless something is known already.
func (d *demand) presume(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.wasNeeded {
		d.neededAt, d.wasNeeded = now, true
	}
}

func (d *demand) neededSince(t time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.neededAt.After(t)
}
