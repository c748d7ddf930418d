package couchbase

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/couchbase/gocbcore/v10"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

// This file finds out how much of a vBucket would outlast a failover.

// safetyTimeout is how long a copy may lag before the flow says so, by ending the attempt.
const safetyTimeout = time.Minute

var (
	whileUnsafe   = backoff.Policy{Initial: 4 * time.Millisecond, Max: 250 * time.Millisecond}
	errNewHistory = errors.New("the vBucket has moved or failed over")
)

// awaitSafe waits until every copy has a history up to needed, and returns how far they all have it.
func (c *cluster) awaitSafe(ctx context.Context, vbucket int, uuid, needed uint64, timeout time.Duration) (safe uint64, err error) {
	for try, began := 0, time.Now(); ; try++ {
		safe, err = c.askCopies(ctx, vbucket, uuid, needed)
		switch {
		case safe >= needed, errors.Is(err, errNewHistory), errors.Is(err, errNoAccess):
			return safe, err
		case time.Since(began) < timeout:
		case err != nil:
			return 0, fmt.Errorf("ask whether sequence number %d is %s: %w", needed, c.settings.HoldUntil, err)
		default:
			return 0, fmt.Errorf("sequence number %d was not %s on the active copy and every replica within %s; "+
				"check that the nodes are healthy, or for an ephemeral bucket set hold_until: %s",
				needed, c.settings.HoldUntil, timeout, replicated)
		}
		if err := backoff.Sleep(ctx, whileUnsafe.Delay(try)); err != nil {
			return 0, err
		}
	}
}

// askCopies asks the active copy and then each replica, until one lacks what is needed.
func (c *cluster) askCopies(ctx context.Context, vbucket int, uuid, needed uint64) (safe uint64, err error) {
	layout, err := c.documents.ConfigSnapshot()
	if err != nil {
		return 0, err
	}
	replicas, err := layout.NumReplicas()
	if err != nil {
		return 0, err
	}
	safe = math.MaxUint64
	for replica := 0; replica <= replicas && safe >= needed; replica++ {
		if node, err := layout.VbucketToServer(uint16(vbucket), uint32(replica)); replica > 0 && (err != nil || node < 0) {
			continue // the cluster has no node for it
		}
		state, err := call(ctx, func(answer func(*gocbcore.ObserveVbResult, error)) (gocbcore.PendingOp, error) {
			return c.documents.ObserveVb(gocbcore.ObserveVbOptions{VbID: uint16(vbucket), VbUUID: gocbcore.VbUUID(uuid), ReplicaIdx: replica}, answer)
		})
		switch otherHistory := errors.Is(err, gocbcore.ErrDocumentNotFound) || err == nil && state.DidFailover; {
		case otherHistory && replica == 0:
			return 0, errNewHistory
		case otherHistory:
			return 0, errors.New("a replica has not caught up with a failover")
		case err != nil:
			return 0, err
		case c.settings.HoldUntil == replicated:
			safe = min(safe, uint64(state.CurrentSeqNo))
		default:
			safe = min(safe, uint64(state.PersistSeqNo))
		}
	}
	return safe, nil
}
