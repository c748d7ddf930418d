package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

// A transaction is in the log a moment before other sessions see it, and under
// synchronous replication until a standby has it. A query before that would find an older row.

// alterLimit is how long a look at the keys waits for that. The watcher finds what it misses.
const alterLimit = time.Second

var errNotVisible = errors.New("a transaction is in the log, and other sessions still do not see it: " +
	"it waits for a synchronous standby, which must not be sr; see synchronous_standby_names")

// requireSameKeys keeps a change from going out under a key that its table no longer has.
func (l *lookups) requireSameKeys(ctx context.Context, q questions) error {
	if len(q.described) == 0 {
		return nil
	}
	if err := l.db.awaitVisible(ctx, q.describedIn, alterLimit); err != nil && !errors.Is(err, errNotVisible) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	return l.db.requireSame(ctx, q.described)
}

func (l *lookups) awaitGaps(ctx context.Context, gaps []gap) error {
	if len(gaps) == 0 {
		return nil
	}
	xids := make([]uint32, len(gaps))
	for i, g := range gaps {
		xids[i] = g.xid
	}
	return l.db.awaitVisible(ctx, slices.Compact(xids), queryLimit)
}

const runningQuery = `
select pg_snapshot_xmax(s)::text::int8, array(select pg_snapshot_xip(s)::text::int8) from pg_current_snapshot() s`

func (c catalog) awaitVisible(ctx context.Context, xids []uint32, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit+queryLimit)
	defer cancel()
	deadline := time.Now().Add(limit)
	for wait := time.Millisecond; ; wait = min(2*wait, tickEvery) {
		var next int64
		var running []int64
		if err := c.QueryRow(ctx, runningQuery).Scan(&next, &running); err != nil {
			return fmt.Errorf("look up the running transactions: %w", classify(err))
		}
		// The log has only the low 32 bits of an id, which wrap around.
		unseen := func(xid uint32) bool {
			return int32(xid-uint32(next)) >= 0 || slices.ContainsFunc(running, func(id int64) bool { return uint32(id) == xid })
		}
		switch {
		case !slices.ContainsFunc(xids, unseen):
			return nil
		case time.Now().After(deadline):
			return errNotVisible
		}
		if err := backoff.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}
