package couchbase

import (
	"context"
	"errors"
	"fmt"

	"github.com/couchbase/gocbcore/v10"

	"github.com/streamreplicator/sr/connector"
)

var errHistoryLost = fmt.Errorf("%w: Couchbase can only send it again from the beginning, so the target may keep documents that were deleted. "+
	"The bucket was flushed, recreated or lost, or it purged tombstones that the flow had not read. "+
	"For an exact copy, empty the target, give the flow a new name, and remove any go_dcp setting. To go on with the target as it is, set allow_reread", connector.ErrFatal)

// rollBack goes back to where the server says that the two histories part.
func (f *follower) rollBack(ctx context.Context, seqno uint64) error {
	to, harmless := f.at.at(seqno), false
	if seqno == 0 {
		var err error
		if harmless, err = f.couldResumeAt(ctx, f.at.reached()); err != nil {
			return err
		}
		if harmless {
			to.Settled = f.at.reached()
		} else {
			to.UUID = 0
		}
	}
	f.rollbacks.Inc()
	switch log := f.env.Logger.With("vbucket", f.vbucket, "from", f.at.Seqno, "to", seqno); {
	case harmless:
		log.Debug("reading a vBucket again from the beginning, because its snapshot was interrupted; no deletion was missed")
	case seqno == 0 && !f.settings.AllowReread:
		return errHistoryLost
	default:
		log.Warn("Couchbase rolled a vBucket back; the target may keep changes that Couchbase no longer has")
	}
	f.at = to
	f.ledger.move(f.vbucket, to)
	f.readTo[f.vbucket].Store(seqno)
	return nil
}

// couldResumeAt reports whether the server still has the flow's history, and every tombstone after seqno.
// It sends a client back to 0 from within any snapshot that began before a purged tombstone, however old.
func (f *follower) couldResumeAt(ctx context.Context, seqno uint64) (bool, error) {
	err := f.tryStreamAt(ctx, seqno)
	if _, mustRollBack := errors.AsType[gocbcore.DCPRollbackError](err); mustRollBack {
		return false, nil
	}
	return err == nil, err
}

// tryStreamAt opens a stream that ends where it begins. It waits for that end, since a vBucket has one stream at a time.
func (f *follower) tryStreamAt(ctx context.Context, seqno uint64) error {
	s := f.newStream(ctx)
	defer s.abandon()
	_, err := f.request(ctx, s, f.at.at(seqno), seqno)
	for err == nil {
		var events []event
		events, err = s.take(ctx)
		s.release(events)
	}
	if errors.Is(err, errComplete) {
		return nil
	}
	return err
}
