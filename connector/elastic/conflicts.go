package elastic

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

const (
	// lookups is how many messages a worker asks the source for at once.
	lookups = 32
	// maxLead is more than any clock that was merely set wrong runs ahead, a time zone included.
	maxLead = 24 * time.Hour
)

// arbiter decides whether a document whose version is above a message's is really newer than it.
type arbiter struct {
	// source is nil if it cannot be asked, as for dead letters. The versions then decide.
	source connector.Recaller
	keys   *lanes.Keys
}

// settle answers the entries that met a higher version, and returns the items to
// send again: each that is newer after all, with a version that says so, and those
// behind it in its lane.
func (a *arbiter) settle(ctx context.Context, entries []entry) (again []*lanes.Item) {
	if !slices.ContainsFunc(entries, entry.outranked) {
		return nil
	}
	q := a.newInquiry(ctx)
	newer := make([]bool, len(entries))
	var asking errgroup.Group
	asking.SetLimit(lookups)
	for i, e := range entries {
		if e.outranked() {
			asking.Go(func() error { newer[i] = q.decide(e); return nil })
		}
	}
	_ = asking.Wait() // each error has gone to its item

	reopened := map[string]bool{}
	for i, e := range entries {
		if newer[i] {
			e.Stamp, reopened[e.Lane] = above(e.held, e.Stamp), true
		}
		if reopened[e.Lane] {
			e.Reopen()
			again = append(again, e.Item)
		}
	}
	return again
}

// inquiry asks the source each question once for a batch.
type inquiry struct {
	*arbiter
	end    func() (uint64, error)
	recall func(seq uint64) (*trace, error)
}

// trace is what matters of a message that the source still has.
type trace struct {
	time time.Time
	lane string
}

func (a *arbiter) newInquiry(ctx context.Context) inquiry {
	var mu sync.Mutex
	asked := map[uint64]func() (*trace, error){}
	return inquiry{
		arbiter: a,
		end:     sync.OnceValues(func() (uint64, error) { return a.source.End(ctx) }),
		recall: func(seq uint64) (*trace, error) {
			mu.Lock()
			if asked[seq] == nil {
				asked[seq] = sync.OnceValues(func() (*trace, error) { return a.trace(ctx, seq) })
			}
			answer := asked[seq]
			mu.Unlock()
			return answer()
		},
	}
}

func (a *arbiter) trace(ctx context.Context, seq uint64) (*trace, error) {
	m, err := a.source.Recall(ctx, seq)
	if m == nil {
		return nil, err
	}
	item := lanes.Item{Message: m}
	_ = a.keys.Identify(&item) // a message without a key is in no lane
	return &trace{time: m.Time, lane: item.Lane}, nil
}

// decide answers e, unless it is newer than its document and must be sent again.
func (q inquiry) decide(e entry) (newer bool) {
	// With no source to ask, a document that could be newer is.
	superseded, err := !fromTheFuture(e), error(nil)
	if q.source != nil {
		superseded, err = q.superseded(e)
	}
	switch {
	case err != nil:
		// The cause is not wrapped, or the source's outage would pass for the target's.
		e.Retry(fmt.Errorf("the document has a higher version, and the source cannot say whether it is newer: %v", err), 0) //nolint:errorlint // see above
	case superseded:
		e.Store()
	case fromTheFuture(e):
		e.Refuse(fmt.Errorf("the document's version %d is in the future, and not from a later message: check the source's clock, or delete the document", e.held))
	default:
		return true
	}
	return false
}

// superseded reports whether a later message gave the document its version, or e is of an earlier incarnation of the source.
func (q inquiry) superseded(e entry) (bool, error) {
	end, err := q.end()
	if err != nil {
		return false, err
	}
	ours, removed := e.Position.Seq, false
	for _, seq := range q.suspects(e, end) {
		switch later, err := q.recall(seq); {
		case err != nil:
			return false, err
		case later == nil:
			removed = true
		// A version that was raised no longer has its message's time.
		case later.time.UnixMilli() == timeOf(e.held).UnixMilli(), later.lane == e.Lane:
			return true, nil
		}
	}
	own, err := q.recall(ours)
	if own == nil {
		// A source lets a key's messages go oldest first, so the later one can be missing only if this one is.
		return removed || ours > end, err
	}
	return !own.time.Equal(e.Time), nil
}

// suspects returns the later sequences that the document's version can name. The one
// of its time comes first if the clock has been steady, which a replay from far back needs.
func (q inquiry) suspects(e entry, end uint64) (seqs []uint64) {
	for seq := nextLike(e.Position.Seq, messageOf(e.held)); seq <= end; seq += cycle {
		seqs = append(seqs, seq)
	}
	likeliest, _ := slices.BinarySearchFunc(seqs, timeOf(e.held), func(seq uint64, at time.Time) int {
		if later, _ := q.recall(seq); later != nil { // the caller meets an error again
			return later.time.Compare(at)
		}
		return -1
	})
	return slices.Concat(seqs[likeliest:], seqs[:likeliest])
}

// fromTheFuture reports whether the document's version is beyond what a clock explains, and so another program's.
func fromTheFuture(e entry) bool {
	held := timeOf(e.held)
	return held.Sub(e.Time) > maxLead && time.Until(held) > maxLead || held.UnixMilli() > maxMillis
}
