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

// viewLife is far less than it takes a server to use up half of its transaction ids.
const viewLife = 5 * time.Minute

var errNotVisible = errors.New("a row cannot be looked up, since its transaction still waits for a synchronous standby: " +
	"check that the standby is up, and that synchronous_standby_names does not match sr")

// view is which transactions a query sees.
type view struct {
	next    int64
	running []int64
	// taken is zero in the zero view, which sees none.
	taken time.Time
}

const viewQuery = `
select pg_snapshot_xmax(s)::text::int8, array(select pg_snapshot_xip(s)::text::int8) from pg_current_snapshot() s`

func (v view) seesAll(xids []uint32) bool {
	// The log has only the low 32 bits of an id, which wrap around. So an old view tells nothing.
	stale := time.Since(v.taken) > viewLife
	return !slices.ContainsFunc(xids, func(xid uint32) bool {
		return stale || int32(xid-uint32(v.next)) >= 0 || slices.ContainsFunc(v.running, func(id int64) bool { return uint32(id) == xid })
	})
}

// awaitVisible returns once every later query will see the transactions. In a backlog it seldom has to ask.
func (l *lookups) awaitVisible(ctx context.Context, xids []uint32, limit time.Duration) error {
	if l.view.seesAll(xids) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit+queryLimit)
	defer cancel()
	deadline := time.Now().Add(limit)
	for wait := time.Millisecond; ; wait = min(2*wait, tickEvery) {
		now := view{taken: time.Now()}
		if err := l.db.QueryRow(ctx, viewQuery).Scan(&now.next, &now.running); err != nil {
			return fmt.Errorf("look up the running transactions: %w", classify(err))
		}
		l.view = now
		switch {
		case now.seesAll(xids):
			return nil
		case time.Now().After(deadline):
			return errNotVisible
		}
		if err := backoff.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// requireSameKeys keeps the changes of these transactions from going out under a key that their table no longer has.
func (l *lookups) requireSameKeys(ctx context.Context, xids []uint32) error {
	if l.keysSeenIn.seesAll(xids) {
		return nil
	}
	if err := l.awaitVisible(ctx, xids, alterLimit); err != nil && !errors.Is(err, errNotVisible) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	l.keysSeenIn = l.view
	return l.db.requireSame(ctx, l.tables)
}
