package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/flow/handoff"
)

const watchEvery = time.Second

var (
	_ connector.Reader    = (*reader)(nil)
	_ connector.ChangeLog = (*reader)(nil)
	_ connector.Holder    = (*reader)(nil)
)

// reader is one attempt. The stream's goroutine owns wal, and the watcher's owns db.
type reader struct {
	source   *source
	found    survey
	origin   connector.Origin
	db       catalog
	wal      *walConn
	snapshot *snapshot // nil if none is due
	queue    *handoff.Queue

	stop       context.CancelFunc
	abandon    context.CancelFunc
	goroutines sync.WaitGroup
	// reported is set if the stream ended by telling the server the last confirmed position.
	reported bool
	// horizon is a recent end of the log, for the stream to tell when it has caught up.
	horizon atomic.Pointer[slot]

	// stored is where the target says that it is. The stream looks at it once begun is closed, by the first Read.
	stored place
	begun  chan struct{}
	begin  sync.Once

	// recording guards the flow's record, which the watcher and the target both change.
	recording sync.Mutex
	record    record
	// refillDue says that the record asks the next attempt for a snapshot.
	refillDue bool

	mu        sync.Mutex
	committed progress
}

// progress is the last message that the target has confirmed.
type progress struct{ token, id string }

// beforeSnapshot ends the token of each message that the end of a snapshot has yet to follow.
const beforeSnapshot = " before snapshot"

// lsn is 0 until something is confirmed.
func (p progress) lsn() pglogrepl.LSN {
	lsn, _ := pglogrepl.ParseLSN(strings.TrimSuffix(p.token, beforeSnapshot))
	return lsn
}

func newReader(s *source) *reader {
	return &reader{source: s, queue: handoff.New(), begun: make(chan struct{})}
}

func (r *reader) start(ctx context.Context, slot string) error {
	if slot != "" {
		// The server starts from the slot's own position, unless this one is later.
		err := pglogrepl.StartReplication(ctx, r.wal.PgConn, quoteName(slot), r.found.slot.confirmed, pglogrepl.StartReplicationOptions{
			Mode:       pglogrepl.LogicalReplication,
			PluginArgs: []string{"proto_version '1'", "publication_names " + quoteText(quoteName(r.source.publication))},
		})
		if err != nil {
			return fmt.Errorf("start reading slot %s: %w", slot, classify(err))
		}
	}

	// The watcher's queries outlive stop, since a cancelled one would cost the connection that Close needs.
	queries, abandon := context.WithCancel(context.WithoutCancel(ctx))
	ctx, r.stop = context.WithCancel(queries)
	r.abandon = abandon
	if slot == "" {
		r.goroutines.Go(func() { r.readWithoutSlot(ctx) })
		return nil
	}
	r.goroutines.Go(func() { newStream(r).run(ctx) })
	r.goroutines.Go(func() {
		every := watchEvery
		if r.source.env.Flow.Samples() {
			every = handoff.MarkEvery
		}
		for backoff.Sleep(ctx, every) == nil {
			if err := r.watch(queries); err != nil {
				r.source.watched.Store(nil)
				r.queue.End(err)
				// A server that shuts down ends this connection, and then waits for the stream
				// to confirm all that it was sent: behind a stalled target, for ever.
				if errors.Is(err, connector.ErrUnreachable) {
					r.stop()
				}
				return
			}
		}
	})
	return nil
}

func (r *reader) readWithoutSlot(ctx context.Context) {
	if r.snapshot != nil {
		if err := r.snapshot.read(ctx, r.queue, ""); err != nil {
			r.queue.End(err)
		}
	}
	if r.source.env.Once {
		r.queue.End(connector.ErrEnd)
	}
}

// watch looks for what the replication connection does not tell.
func (r *reader) watch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	v, err := r.source.findSlot(ctx, r.db)
	if err != nil {
		return err
	}
	if err := r.source.requireSlot(v); err != nil {
		return err
	}
	r.source.watched.Store(&sighting{v, time.Now()})
	r.horizon.CompareAndSwap(nil, &v)
	if err := r.settleSnapshot(ctx); err != nil {
		return err
	}
	if err := r.db.requireSame(ctx, r.found.tables); err != nil {
		return err
	}
	p, err := r.source.findPublication(ctx, r.db)
	switch {
	case err != nil:
		return err
	case !p.carriesAllOf(r.found.publication):
		return fmt.Errorf("publication %s has been dropped or narrowed", r.source.publication)
	case r.source.env.DryRun || r.isSnapshotDue(): // a new attempt would start the snapshot over
		return nil
	}
	return r.db.requireSamePartitions(ctx, r.found.tables)
}

func (r *reader) isSnapshotDue() bool {
	r.recording.Lock()
	defer r.recording.Unlock()
	return r.record.SnapshotDue
}

// settleSnapshot records the end of the snapshot, once the target has confirmed it.
func (r *reader) settleSnapshot(ctx context.Context) error {
	token := r.progress().token
	if r.snapshot == nil || r.source.env.DryRun || token == "" || strings.HasSuffix(token, beforeSnapshot) {
		return nil
	}
	r.recording.Lock()
	defer r.recording.Unlock()
	if !r.record.SnapshotDue || r.refillDue {
		return nil
	}
	settled := r.record.afterSnapshot(r.snapshot.lsn)
	if err := r.source.saveRecord(ctx, r.db, r.source.recordHome(r.found), settled); err != nil {
		return err
	}
	if err := r.source.setSnapshotDue(ctx, r.db, false); err != nil {
		return err
	}
	r.record = settled
	r.source.backlogKeys.forget()
	r.source.env.Logger.Info("the target has the whole snapshot")
	return nil
}

// Origin implements [connector.Reader].
func (r *reader) Origin() connector.Origin { return r.origin }

// Locate implements [connector.ChangeLog].
func (r *reader) Locate(id string) (isChange, repeated bool) {
	p, ok := placeAfter(id)
	return ok, ok && p.commit >= r.found.slot.confirmed
}

// ContinueAfter implements [connector.ChangeLog].
func (r *reader) ContinueAfter(id string) { r.stored, _ = placeAfter(id) }

// StillHolds implements [connector.Holder].
func (r *reader) StillHolds(ctx context.Context) bool {
	db, err := r.source.connect(ctx)
	if err != nil {
		return false
	}
	defer db.close()
	v, err := r.source.findSlot(ctx, db)
	return err == nil && v.reader == r.wal.PID()
}

// Read implements [connector.Reader].
func (r *reader) Read(ctx context.Context) ([]connector.Message, error) {
	r.begin.Do(func() { close(r.begun) })
	return r.queue.Take(ctx)
}

// Commit implements [connector.Reader].
func (r *reader) Commit(last *connector.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.committed = progress{last.Position.Token, last.ID}
}

func (r *reader) progress() progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.committed
}

// Close implements [connector.Reader].
func (r *reader) Close(ctx context.Context) error {
	defer r.hangUp()
	ctx, cancel := context.WithTimeout(ctx, partingLimit)
	defer cancel()
	context.AfterFunc(ctx, r.abandon)
	r.stop()
	r.goroutines.Wait()

	r.source.watched.Store(nil)
	if last, ok := placeAfter(r.progress().id); ok {
		r.source.confirmed.Store(&last)
	}
	if r.db.IsClosed() {
		return nil
	}
	return errors.Join(r.settleSnapshot(ctx), r.awaitRelease(ctx))
}

// awaitRelease waits until the server has acted on the stream's last words.
// Closing a socket with unread data would reset it, and they could be lost.
func (r *reader) awaitRelease(ctx context.Context) error {
	for r.reported {
		v, err := r.source.findSlot(ctx, r.db)
		if err != nil || v.reader != r.wal.PID() {
			return err
		}
		if err := backoff.Sleep(ctx, 5*time.Millisecond); err != nil {
			return fmt.Errorf("save the position in slot %s: %w", r.source.slot, err)
		}
	}
	return nil
}

func (r *reader) hangUp() {
	if r.snapshot != nil {
		hangUp(r.snapshot.conn.PgConn)
	}
	if r.wal != nil {
		hangUp(r.wal.PgConn)
	}
	if r.db.Conn != nil {
		r.db.close()
	}
}
