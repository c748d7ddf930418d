package couchbase

import (
	"maps"
	"sync"
)

// ledger turns the confirmation of a message into positions for all vBuckets. It is safe for concurrent use.
type ledger struct {
	mu        sync.Mutex
	confirmed *checkpoints
	changes   [groups]change
	// entries has one for each message, but for the first few, which are forgotten.
	// Messages are numbered from 1, and those up to passed are confirmed.
	entries           []entry
	forgotten, passed uint64
	// newest is the number of each vBucket's last message.
	newest map[int]uint64
	// begun says that the followers have taken their positions, which can then no longer be rewound.
	begun bool
}

// entry is where a vBucket stands once a message is confirmed.
type entry struct {
	vbucket int
	at      position
}

// change says how a checkpoint differs from what was last saved.
type change uint8

const (
	unchanged change = iota
	// drifted is past events that were not for the target. Saving a checkpoint
	// may cause one of those, so it must not call for another save at once.
	drifted
	progressed
)

func newLedger(start *checkpoints) *ledger {
	l := &ledger{confirmed: start, newest: map[int]uint64{}}
	for group := range start {
		if start[group].unsaved {
			l.changes[group] = progressed
		}
	}
	return l
}

// add numbers a message.
func (l *ledger) add(vbucket int, after position) (number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, entry{vbucket, after})
	number = l.forgotten + uint64(len(l.entries))
	l.newest[vbucket] = number
	return number
}

// move takes a vBucket to a position without a message, as soon as its earlier messages are confirmed.
func (l *ledger) move(vbucket int, to position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if number := l.newest[vbucket]; number > l.passed {
		l.entries[number-l.forgotten-1].at = to
	} else {
		l.set(entry{vbucket, to}, drifted)
	}
}

// confirm passes the messages up to a number.
func (l *ledger) confirm(number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.passed < number; l.passed++ {
		l.set(l.waiting()[0], progressed)
	}
	if waiting := l.waiting(); len(waiting) <= len(l.entries)*3/4 { // the room is used again
		l.entries, l.forgotten = append(l.entries[:0], waiting...), l.passed
	}
}

// waiting returns the entries of the unconfirmed messages.
func (l *ledger) waiting() []entry { return l.entries[l.passed-l.forgotten:] }

func (l *ledger) set(e entry, how change) {
	group := groupOf(e.vbucket)
	l.confirmed[group].Positions[e.vbucket] = e.at
	l.changes[group] = max(l.changes[group], how)
}

// position is the confirmed one.
func (l *ledger) position(vbucket int) position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.confirmed.position(vbucket)
}

// startSending marks the groups. They have to be saved before the first message.
func (l *ledger) startSending(own []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.begun = true
	for _, group := range own {
		l.confirmed[group].Sending, l.changes[group] = true, progressed
	}
}

// stopSending puts the versions of the unconfirmed messages in the place of that mark.
func (l *ledger) stopSending(own []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.waiting() {
		l.confirmed[groupOf(e.vbucket)].raiseVersion(e.vbucket, e.at.Version)
	}
	for _, group := range own {
		if l.confirmed[group].Sending {
			l.confirmed[group].Sending, l.changes[group] = false, progressed
		}
	}
}

// takeUnsaved returns a group's checkpoint if it has changed at least so much, and counts it as saved.
func (l *ledger) takeUnsaved(group int, least change) (_ checkpoint, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changes[group] < least {
		return checkpoint{}, false
	}
	l.changes[group] = unchanged
	taken := l.confirmed[group]
	taken.Positions = maps.Clone(taken.Positions)
	return taken, true
}

// saveFailed undoes takeUnsaved.
func (l *ledger) saveFailed(group int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes[group] = progressed
}
