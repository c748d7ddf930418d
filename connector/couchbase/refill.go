package couchbase

import (
	"cmp"
	"context"

	"github.com/streamreplicator/sr/connector"
)

// This file sends the documents again to a target that has lost them. Each change to
// a checkpoint's target goes with that to its positions, so no save has one without the other.

var (
	_ connector.Refiller    = (*reader)(nil)
	_ connector.Snapshotter = (*reader)(nil)
)

// Fills implements [connector.Refiller].
func (r *reader) Fills(_ context.Context, target string) (again bool) {
	return r.ledger.fillStream(r.settings.share.groups(), target)
}

// WritesTo implements [connector.Snapshotter].
func (r *reader) WritesTo(_ context.Context, destinations map[string]string) error {
	rewound, err := r.ledger.fillDestinations(r.settings.share.groups(), destinations)
	if rewound {
		r.env.Logger.Warn("the target was recreated or replaced, so the documents are read again")
	}
	return err
}

// fillStream notes which stream the groups are filling, and rewinds those that have been filling something else.
func (l *ledger) fillStream(own []int, target string) (rewound bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, group := range own {
		saved := &l.confirmed[group]
		if saved.Target == target {
			continue
		}
		if saved.Target != "" || saved.Destinations != "" {
			saved.rewind(emptyTarget)
			rewound = true
		}
		saved.Target, saved.Destinations, l.changes[group] = target, "", progressed
	}
	return rewound
}

// fillDestinations is fillStream for indices or topics. Once reading has begun, it leaves the rewinding to the next attempt.
func (l *ledger) fillDestinations(own []int, present map[string]string) (rewound bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, group := range own {
		saved := &l.confirmed[group]
		next, replaced := saved.Destinations.With(present)
		switch {
		case next == saved.Destinations:
			continue
		case cmp.Or(replaced, saved.Target) == "":
		case l.begun:
			return false, connector.ErrReopen
		default:
			saved.rewind(usedTarget) // the flow's other indices keep their documents
			rewound = true
		}
		saved.Target, saved.Destinations, l.changes[group] = "", next, progressed
	}
	return rewound, nil
}

// targetState says whether a target has documents from before a rewind.
type targetState bool

const (
	emptyTarget targetState = false
	usedTarget  targetState = true
)

// rewind goes back to the first start. Versions go on rising. A pass from the beginning
// brings no purged deletion, so it has to show that a used target lacks none.
func (c *checkpoint) rewind(target targetState) {
	for vbucket, at := range c.Positions {
		first := c.First[vbucket]
		if first.Seqno == 0 && target == usedTarget {
			first.UUID, first.Settled = at.UUID, at.reached()
		}
		first.Version = at.Version
		c.Positions[vbucket] = first
	}
}
