package couchbase

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
)

// endless is the end of a stream that has none.
const endless = math.MaxUint64

// whileBusy spaces out requests to a node that cannot serve them yet.
var whileBusy = backoff.Policy{Initial: 20 * time.Millisecond, Max: 2 * time.Second}

// follower reads one vBucket, through one stream after another.
type follower struct {
	*reader
	vbucket int
	// at is the position after the last event that was passed on, and end is where a single run stops.
	at  position
	end uint64
}

// run returns nil at the end of a single run.
func (f *follower) run(ctx context.Context) error {
	if f.end == 0 && f.at.reached() == 0 {
		return nil
	}
	const mostSetbacks = 20
	for setbacks := 0; ; setbacks++ {
		began := time.Now()
		err := f.follow(ctx)
		if time.Since(began) > whileBusy.Max {
			setbacks = 0
		}
		switch rollback, mustRollBack := errors.AsType[gocbcore.DCPRollbackError](err); {
		case errors.Is(err, errComplete) && f.end != endless:
			return nil
		case errors.Is(err, errNoAccess):
			return f.errNoDCPRole()
		case setbacks == mostSetbacks:
		case mustRollBack:
			err = f.rollBack(ctx, min(uint64(rollback.SeqNo), f.at.Seqno))
		case hasMoved(err) && f.end != endless:
			return connector.ErrReopen // a failover may have taken away the end that it is waiting for
		case hasMoved(err) || isPassing(err):
			err = backoff.Sleep(ctx, whileBusy.Delay(setbacks))
		}
		if err != nil {
			return fmt.Errorf("vBucket %d: %w", f.vbucket, err)
		}
	}
}

func hasMoved(err error) bool {
	return errors.Is(err, errNewHistory) || errors.Is(err, gocbcore.ErrDCPStreamStateChanged)
}

// isPassing reports whether a new stream request may well succeed.
func isPassing(err error) bool {
	return errors.Is(err, gocbcore.ErrDCPStreamTooSlow) || errors.Is(err, gocbcore.ErrDCPBackfillFailed) || errors.Is(err, gocbcore.ErrTemporaryFailure)
}

// follow opens a stream, and passes its events on until it ends.
func (f *follower) follow(ctx context.Context) error {
	// The server grants any request from the beginning, even if the target then misses deletions.
	if f.at.Seqno == 0 && f.at.Settled > 0 {
		if err := f.tryStreamAt(ctx, f.at.Settled); err != nil {
			return err
		}
	}
	s := f.newStream(ctx)
	defer s.abandon()
	// A single run finishes its snapshot, whose rest may stand for changes before the end.
	uuid, err := f.request(ctx, s, f.at, max(f.end, f.at.SnapshotEnd))
	if err != nil {
		return err
	}
	s.uuid = uuid
	f.streams[f.vbucket].Store(s)
	defer f.streams[f.vbucket].Store(nil)

	// The server has found that all up to here is in its present history too.
	hasNewHistory := f.at.UUID != uuid && f.at.Seqno > 0
	f.at.UUID = uuid
	if hasNewHistory {
		f.ledger.move(f.vbucket, f.at)
	}
	for safe := uint64(0); ; {
		events, err := s.take(ctx)
		if err != nil {
			return err
		}
		// A snapshot leaves out what it replaces later, so a part of it is safe only when all of it is.
		if needed := events[len(events)-1].snapshotEnd; needed > safe {
			safe, err = f.awaitSafe(ctx, f.vbucket, uuid, needed, safetyTimeout)
		}
		if err == nil {
			err = f.passOn(ctx, events)
		}
		s.release(events)
		if err != nil {
			return err
		}
	}
}

func (f *follower) newStream(ctx context.Context) *stream {
	return &stream{attempt: ctx, budget: f.budget, collections: f.collections, ready: wake.New(), received: f.at.Seqno}
}

// request opens a stream, and returns the UUID of the vBucket's present history.
func (f *follower) request(ctx context.Context, s *stream, from position, end uint64) (uuid uint64, err error) {
	if err := f.requesting.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer f.requesting.Release(1)
	options := gocbcore.OpenStreamOptions{FilterOptions: &gocbcore.OpenStreamFilterOptions{CollectionIDs: f.collectionIDs()}}
	log, err := call(ctx, func(answer func([]gocbcore.FailoverEntry, error)) (gocbcore.PendingOp, error) {
		return f.dcp.OpenStream(uint16(f.vbucket), memd.DcpStreamAddFlagActiveOnly, gocbcore.VbUUID(from.UUID),
			gocbcore.SeqNo(from.Seqno), gocbcore.SeqNo(end), gocbcore.SeqNo(from.SnapshotStart), gocbcore.SeqNo(from.SnapshotEnd), s, options, answer)
	})
	if err != nil {
		return 0, err
	}
	return presentHistory(log)
}

// passOn queues the events as messages. Followers take turns, so that only one waits for room in the queue.
func (f *follower) passOn(ctx context.Context, events []event) error {
	f.delivering.Lock()
	defer f.delivering.Unlock()
	for i := range events {
		e := &events[i]
		f.at = f.at.past(e)
		name, read := f.collections[e.collection]
		if e.key == "" || !read {
			f.ledger.move(f.vbucket, f.at)
			continue
		}
		f.at.Version = versionAfter(f.at.Version, e.cas)
		number := f.ledger.add(f.vbucket, f.at)
		err := f.queue.Put(ctx, connector.Message{
			Subject: f.subjects[name], Collection: name, Key: e.key, Op: e.op, Data: e.body,
			ID: changeID{f.vbucket, e.seqno, e.cas}.String(), Version: f.at.Version, Time: timeOf(f.at.Version),
			Position: connector.Position{Token: strconv.FormatUint(number, 10)},
		})
		if err != nil {
			return err
		}
	}
	f.readTo[f.vbucket].Store(f.at.Seqno)
	return nil
}
