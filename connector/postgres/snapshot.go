package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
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
	// followsAnother says that the target has had a whole snapshot before.
	followsAnother bool
}

// beginSnapshot creates a slot, since only that ties a snapshot to a position. It is temporary if slot is "".
func (r *reader) beginSnapshot(ctx context.Context, slot string) error {
	conn, err := r.source.connectForReplication(ctx)
	if err != nil {
		return err
	}
	tables := slices.DeleteFunc(slices.Clone(r.found.tables), func(t table) bool { return !t.wants.read })
	r.snapshot = &snapshot{env: r.source.env, conn: conn, tables: tables, time: r.found.slot.now, followsAnother: r.found.record.Floor != 0}
	if err := conn.Exec(ctx, "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").Close(); err != nil {
		return fmt.Errorf("begin the snapshot: %w", classify(err))
	}
	options := r.found.server.slotOptions(slot == "", true)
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
	var expressions []string
	for _, column := range t.columns {
		expressions = append(expressions, quoteName(column))
	}
	return t.selectFrom(append(expressions, "xmin"))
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
	out := newRowEncoder(s, newRelation(s.env.Flow.Stream, t, columns, nil), token)
	for result.NextRow() {
		out.add(result.Values())
		if out.full() {
			if err := queue.Put(ctx, out.take()...); err != nil {
				return out.rows, err
			}
		}
	}
	if _, err = result.Close(); err != nil {
		return out.rows, err
	}
	return out.rows, queue.Put(ctx, out.take()...)
}

// rowEncoder makes the messages of one table's existing rows.
type rowEncoder struct {
	encoder
	relation   *relation
	formerKeys [][]int
	token      string
	// keepsIDs gives an unchanged row the ID that it had in an interrupted try, so that the target can drop the repeat.
	keepsIDs bool

	rows         int64
	row          []value
	identity, id []byte
	msgs         []connector.Message
	size         int
}

func newRowEncoder(s *snapshot, r *relation, token string) *rowEncoder {
	e := &rowEncoder{relation: r, formerKeys: r.formerKeys(), token: token, row: make([]value, len(r.columns))}
	// A snapshot that mends something has to be stored whole: the changes before it may delete a row that an earlier try had brought.
	mends := s.followsAnother || len(e.formerKeys) > 0
	e.keepsIDs = len(r.key) > 0 && !mends
	e.begin(s.time, s.lsn)
	return e
}

// add takes a row of [table.selectRows].
func (e *rowEncoder) add(values [][]byte) {
	r := e.relation
	for i := range e.row {
		e.row[i] = valueOf(values[i])
	}
	e.rows++

	identity := append(strconv.AppendUint(e.identity[:0], uint64(r.table.oid), 10), ' ')
	identity = append(append(identity, values[len(e.row)]...), ' ')
	if !e.keepsIDs {
		identity = strconv.AppendInt(append(appendLSN(identity, e.lsn), ' '), e.rows, 10)
	}
	e.identity = r.appendKey(identity, r.key, e.row)
	sum := sha256.Sum256(e.identity)
	e.id = hex.AppendEncode(append(e.id[:0], 'r'), sum[:12])

	for i, key := range e.formerKeys {
		id := strconv.AppendInt(append(e.id, 'k'), int64(i), 10)
		e.emit(e.deletion(r, key, e.row, id))
	}
	e.emit(e.message(r, "READ", r.key, e.row, e.id))
}

func (e *rowEncoder) emit(m connector.Message) {
	m.Position.Token = e.token
	e.msgs = append(e.msgs, m)
	e.size += len(m.Data)
}

func (e *rowEncoder) full() bool { return len(e.msgs) >= batchMessages || e.size >= batchBytes }

// take returns the messages so far, which are valid until the next row is added.
func (e *rowEncoder) take() []connector.Message {
	msgs := e.msgs
	e.msgs, e.size = e.msgs[:0], 0
	return msgs
}
