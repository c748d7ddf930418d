package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/handoff"
)

// snapshot is an open transaction that sees exactly what committed before lsn.
type snapshot struct {
	env    connector.Env
	conn   *walConn
	tables []table
	lsn    pglogrepl.LSN
	time   time.Time
}

// beginSnapshot creates a slot, since only that ties a snapshot to a position. It is temporary if slot is "".
func (r *reader) beginSnapshot(ctx context.Context, slot string) error {
	conn, err := r.source.connectForReplication(ctx)
	if err != nil {
		return err
	}
	r.snapshot = &snapshot{env: r.source.env, conn: conn, tables: r.found.tables, time: r.found.slot.now}
	if err := conn.Exec(ctx, "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").Close(); err != nil {
		return fmt.Errorf("begin the snapshot: %w", classify(err))
	}
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: slot == "", SnapshotAction: "USE_SNAPSHOT"}
	if r.snapshot.lsn, err = r.source.createSlot(ctx, conn, cmp.Or(slot, conn.temporarySlot()), options); err != nil {
		return err
	}
	// This locks the tables now: one that is rewritten before its turn would look empty to the snapshot.
	if err := conn.Exec(ctx, r.snapshot.queries(" LIMIT 0")).Close(); err != nil {
		return fmt.Errorf("read the tables for the snapshot: %w", classify(err))
	}
	return nil
}

// queries select from every table, in one round trip.
func (s *snapshot) queries(suffix string) string {
	var all strings.Builder
	for _, t := range s.tables {
		all.WriteString(t.selectRows() + suffix + ";")
	}
	return all.String()
}

// selectRows gives the published columns, then the transaction that wrote the row.
func (t table) selectRows() string {
	var query strings.Builder
	query.WriteString("SELECT ")
	for _, column := range t.columns {
		query.WriteString(quoteName(column) + ", ")
	}
	query.WriteString("xmin FROM ")
	if !t.partitioned {
		query.WriteString("ONLY ")
	}
	query.WriteString(t.quoted())
	if t.filter != "" {
		query.WriteString(" WHERE " + t.filter)
	}
	return query.String()
}

// read queues every row, at the position token, and closes the connection.
func (s *snapshot) read(ctx context.Context, queue *handoff.Queue, token string) error {
	defer hangUp(s.conn.PgConn)
	results := s.conn.Exec(ctx, s.queries(""))
	for _, t := range s.tables {
		var rows int64
		err := errNoResult
		if results.NextResult() {
			rows, err = s.readTable(ctx, t, results.ResultReader(), queue, token)
		}
		if err != nil {
			// Put fails only once ctx has ended, and then this drops the connection rather than read the remaining rows.
			return fmt.Errorf("read table %s for the snapshot: %w", t, classify(cmp.Or(results.Close(), err)))
		}
		s.env.Logger.Info("read the existing rows", "table", t.String(), "rows", rows)
	}
	return classify(results.Close())
}

var errNoResult = errors.New("the server did not send the table's columns")

func (s *snapshot) readTable(ctx context.Context, t table, result *pgconn.ResultReader, queue *handoff.Queue, token string) (rows int64, err error) {
	described := result.FieldDescriptions()
	if len(described) != len(t.columns)+1 {
		return 0, errNoResult
	}
	columns := make([]column, len(t.columns))
	for i, name := range t.columns {
		columns[i] = newColumn(name, formOf(described[i].DataTypeOID))
	}
	r := newRelation(s.env.Flow.Stream, t.schema, t.name, columns)
	r.keyFrom(t)

	var e encoder
	e.begin(s.time, s.lsn)
	row := make([]value, len(columns))
	var identity, id []byte
	for result.NextRow() {
		values := result.Values()
		for i := range row {
			if row[i] = (value{present, values[i]}); values[i] == nil {
				row[i].state = null
			}
		}
		// A row that is unchanged keeps its ID in a repeated snapshot, if it has a key.
		identity = fmt.Appendf(identity[:0], "%d %s ", t.oid, values[len(row)])
		if rows++; len(r.key) == 0 {
			identity = strconv.AppendInt(append(appendLSN(identity, s.lsn), ' '), rows, 10)
		}
		identity = r.appendKey(identity, row)
		sum := sha256.Sum256(identity)
		id = hex.AppendEncode(append(id[:0], 'r'), sum[:12])

		m := e.message(r, "READ", row, id)
		m.Position.Token = token
		if err := queue.Put(ctx, m); err != nil {
			return rows, err
		}
	}
	_, err = result.Close()
	return rows, err
}
