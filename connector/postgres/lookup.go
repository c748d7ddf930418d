package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/handoff"
)

// Some changes do not tell all that the target needs, so the table is asked. It answers with the
// row as it is now, which may be newer than the change. That does no lasting harm: whatever has
// changed the row since is further on in the log, and the last change of a key finds its final state.

type gapKind uint8

const (
	// valuesLeftOut is an update that left values alone which are stored out of line. The server does not send those.
	valuesLeftOut gapKind = iota
	// otherHolder follows a deletion under a key that two rows can have at once. If one is left, it is written again.
	otherHolder
)

// gap is a message that is yet to be made.
type gap struct {
	kind gapKind
	// at is its place in the batch. The message there has only its ID, time and position.
	at       int
	relation *relation
	row      []value
	commit   pglogrepl.LSN
	xid      uint32
}

// questions are what has to be asked of the database before a batch goes on.
type questions struct {
	gaps []gap
	// describedIn are the transactions in which the server has described a table anew, as it does after an ALTER.
	describedIn []uint32
}

func (q questions) gapTransactions() []uint32 {
	xids := make([]uint32, len(q.gaps))
	for i, g := range q.gaps {
		xids[i] = g.xid
	}
	return slices.Compact(xids)
}

func (q questions) none() bool { return len(q.gaps) == 0 && len(q.describedIn) == 0 }

// lookups answers questions, on a connection that it opens for the first.
type lookups struct {
	source *source
	tables []table
	db     catalog
	// besideSnapshot says that the flow's snapshot holds locks on the tables, and limited that db has its lock_timeout for that.
	besideSnapshot, limited bool
	// view is the latest, and keysSeenIn the one from just before the last look at the tables' keys.
	view, keysSeenIn view

	statements map[*relation]*statements
	prepared   int
	// perRound is how many rows are likely to make roundBytes.
	perRound int
	encoder  encoder
}

// roundBytes is about how much is asked for at once.
const roundBytes = 2 << 20

func newLookups(s *source, tables []table) *lookups {
	return &lookups{source: s, tables: tables, statements: map[*relation]*statements{}, perRound: 1}
}

func (l *lookups) close() {
	if l.db.Conn != nil {
		l.db.close()
	}
}

// complete fills the gaps in msgs, and queues them. It holds few large values at a time.
func (l *lookups) complete(ctx context.Context, msgs []connector.Message, q questions, queue *handoff.Queue) (err error) {
	if l.db.Conn == nil {
		if l.db, err = l.source.connectForRows(ctx); err != nil {
			return err
		}
	}
	if err := l.limitLockWaits(ctx); err != nil {
		return err
	}
	if err := l.requireSameKeys(ctx, q.describedIn); err != nil {
		return err
	}
	if err := l.awaitVisible(ctx, q.gapTransactions(), queryLimit); err != nil {
		return err
	}
	if err := l.forgetStatements(ctx); err != nil {
		return err
	}
	queued := 0
	for gaps := q.gaps; len(gaps) > 0; {
		filled, err := l.fill(ctx, gaps[:min(len(gaps), l.perRound)], msgs)
		if err != nil {
			return fmt.Errorf("look up a row of table %s: %w", gaps[filled].relation.table, classify(err))
		}
		// This may wait for the target, so it comes between queries, when no lock is held.
		end := gaps[filled-1].at + 1
		if err := queue.Put(ctx, msgs[queued:end]...); err != nil {
			return err
		}
		clear(msgs[queued:end])
		queued, gaps = end, gaps[filled:]
	}
	return queue.Put(ctx, msgs[queued:]...)
}

// limitLockWaits prevents a deadlock that the server cannot see. An ALTER TABLE waits for the snapshot, a lookup queues
// behind the ALTER, and the snapshot waits for the lookup. The timeout ends the attempt, and the snapshot with it.
func (l *lookups) limitLockWaits(ctx context.Context) error {
	if l.limited == l.besideSnapshot {
		return nil
	}
	limit := "0"
	if l.besideSnapshot {
		limit = "2s"
	}
	if _, err := l.db.Exec(ctx, "SET lock_timeout = "+quoteText(limit)); err != nil {
		return fmt.Errorf("set lock_timeout: %w", classify(err))
	}
	l.limited = l.besideSnapshot
	return nil
}

// fill asks for the rows of the gaps in one round trip. It returns how many of them it has dealt with,
// which is at least one, or with an error the index of the gap that it failed on.
func (l *lookups) fill(ctx context.Context, gaps []gap, msgs []connector.Message) (filled int, err error) {
	var requests pgconn.Batch
	asked := make([]*statement, len(gaps))
	for i, g := range gaps {
		if asked[i], err = l.statementFor(ctx, g); err != nil {
			return i, err
		}
		requests.ExecPrepared(asked[i].name, asked[i].parameters(g.row), nil, nil)
	}
	results := l.db.PgConn().ExecBatch(ctx, &requests)
	size := 0
	// If the rows are far larger than the last round's, the rest are passed over, and asked for again.
	for ; filled < len(gaps) && size < 2*roundBytes; filled++ {
		g := gaps[filled]
		m := &msgs[g.at]
		answered := results.NextResult() && l.answer(m, g, asked[filled], results.ResultReader())
		if !answered {
			if err := results.Close(); !isBadValue(err) {
				return filled, cmp.Or(err, errNoResult)
			}
			// The key's type has changed since, to one that has no such value.
			l.withoutRow(m, g)
			return filled + 1, nil
		}
		size += m.Size()
	}
	l.perRound = max(1, filled*roundBytes/size)
	if err := results.Close(); err != nil && !isBadValue(err) {
		return 0, err
	}
	return filled, nil
}

func isBadValue(err error) bool {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	return refused && strings.HasPrefix(refusal.Code, "22")
}

// answer makes m of the result, and reports whether its query succeeded.
func (l *lookups) answer(m *connector.Message, g gap, asked *statement, result *pgconn.ResultReader) bool {
	found := 0
	for ; result.NextRow(); found++ {
		row := slices.Clone(g.row)
		if g.kind == otherHolder {
			clear(row)
		}
		for i, text := range result.Values() {
			row[asked.selected[i]] = valueOf(text)
		}
		l.update(m, g, row)
	}
	if _, err := result.Close(); err != nil {
		return false
	}
	if found != 1 {
		l.withoutRow(m, g)
	}
	return true
}

// withoutRow makes m of a gap whose row has gone. Its deletion is further on in the log.
func (l *lookups) withoutRow(m *connector.Message, g gap) {
	if g.kind == valuesLeftOut && !keepsDocuments(l.source.env) {
		l.update(m, g, g.row)
		return
	}
	*m = connector.Message{Kind: connector.Marker, ID: m.ID, Time: m.Time, Position: m.Position}
}

func (l *lookups) update(m *connector.Message, g gap, row []value) {
	position := m.Position
	l.encoder.begin(m.Time, g.commit)
	*m = l.encoder.message(g.relation, "UPDATE", g.relation.key, row, []byte(m.ID))
	m.Position = position
}
