package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/handoff"
)

const (
	// tickEvery is how soon a confirmed position reaches the slot.
	tickEvery = 125 * time.Millisecond
	// pingEvery is how often the server hears from a stream with no news, unless its timeout is shorter.
	pingEvery = 2 * time.Second
	// silenceMargin is how long past its own timeout the server may be silent.
	silenceMargin = 30 * time.Second
	// A batch is handed on at either of these sizes, if the socket has not run dry before.
	batchMessages, batchBytes = 1024, handoff.Limit / 2
)

var errAtEnd = errors.New("a single run has reached its end")

// stream is the one goroutine that uses the replication connection. Whatever
// it waits for, it goes on telling the server the confirmed position.
type stream struct {
	*reader
	decoder *decoder
	lookups *lookups
	// pending is the snapshot, until it has been read.
	pending *snapshot

	ping, silence time.Duration
	told          pglogrepl.LSN
	toldAt        time.Time
	// heard says whether anything has come since heardAt. It saves reading the clock for each row.
	heard   bool
	heardAt time.Time
}

func newStream(r *reader) *stream {
	src, timeout := r.source, r.found.server.senderTimeout
	s := &stream{reader: r, pending: r.snapshot, ping: pingEvery, silence: timeout + silenceMargin, heardAt: time.Now()}
	if timeout > 0 {
		s.ping = min(pingEvery, timeout/4)
	}
	s.decoder = newDecoder(src.env, r.found.tables)
	s.lookups = newLookups(src, r.found.tables)
	if s.pending != nil {
		s.decoder.tokenSuffix = beforeSnapshot
	}
	s.told = r.found.slot.confirmed
	s.decoder.moveTo(s.told)
	return s
}

// resume leaves out what the target is known to have.
func (s *stream) resume() {
	src := s.source
	if src.misled.Swap(false) {
		src.confirmed.Store(nil)
		return
	}
	s.decoder.resumeAfter(s.stored, s.found.slot)
	// Under an election, another node may have written an older state since this one's last.
	if last := src.confirmed.Load(); last != nil && src.env.Flow.LeaderElectionName == "" {
		s.decoder.resumeAfter(*last, s.found.slot)
	}
}

func (s *stream) run(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = s.wal.Conn().SetReadDeadline(time.Now()) })()
	defer s.lookups.close()
	err := s.receive(ctx)
	if errors.Is(err, errAtEnd) {
		// The confirmations are yet to come.
		s.queue.End(connector.ErrEnd)
		err = s.await(ctx, nil)
	}
	if errors.Is(err, errOtherHistory) {
		s.source.misled.Store(true)
	}
	s.source.backlogKeys.note(err)
	s.queue.End(err)
	if ctx.Err() != nil && s.report(false) == nil {
		s.wal.Frontend().Send(&pgproto3.Terminate{})
		s.reported = s.wal.Frontend().Flush() == nil
	}
}

func (s *stream) receive(ctx context.Context) error {
	if err := s.await(ctx, s.begun); err != nil {
		return err
	}
	s.resume()
	if err := s.tick(ctx); err != nil {
		return err
	}
	if err := s.arrive(ctx, s.decoder.position); err != nil {
		return err
	}
	for {
		// The deadline on the socket does what a context would, without a cost for each row.
		msg, err := s.wal.ReceiveMessage(context.Background()) //nolint:contextcheck // see above
		switch msg := msg.(type) {
		case *pgproto3.CopyData:
			s.heard = true
			err = s.handle(ctx, msg.Data)
		case *pgproto3.ErrorResponse:
			err = classify(pgconn.ErrorResponseToPgError(msg))
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = classify(errors.New("the server ended the stream"))
		default:
			if pgconn.Timeout(err) {
				err = s.tick(ctx)
			} else {
				err = classify(err)
			}
		}
		if err == nil && (s.wal.drained() || len(s.decoder.out) >= batchMessages || s.decoder.size >= batchBytes) {
			err = s.flush(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) handle(ctx context.Context, data []byte) error {
	switch {
	case len(data) > 0 && data[0] == pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		if commit, begins := beginning(record.WALData); begins {
			if err := s.arrive(ctx, commit); err != nil {
				return err
			}
		}
		return s.decoder.decode(record.WALData)

	case len(data) > 0 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return err
		}
		if keepalive.ReplyRequested {
			if err := s.report(false); err != nil {
				return err
			}
		}
		if s.decoder.inTransaction {
			return nil
		}
		// This moves the slot past other tables' changes, once the target has confirmed all before them.
		if err := s.decoder.skipTo(keepalive.ServerWALEnd); err != nil {
			return err
		}
		return s.arrive(ctx, keepalive.ServerWALEnd)
	}
	return errors.New("the server sent an unknown replication message")
}

// arrive is told that every transaction that committed before lsn has been
// decoded, and no later one. That is where a snapshot fits in, so that no row
// is ever followed by an older state of itself.
func (s *stream) arrive(ctx context.Context, lsn pglogrepl.LSN) error {
	if s.pending != nil {
		if lsn < s.pending.lsn {
			return nil
		}
		if err := s.readSnapshot(ctx); err != nil {
			return err
		}
	}
	if s.source.env.Once && uint64(lsn) >= s.source.end.Load() {
		return cmp.Or(s.flush(ctx), errAtEnd)
	}
	return nil
}

func (s *stream) readSnapshot(ctx context.Context) error {
	if err := s.flush(ctx); err != nil {
		return err
	}
	err := s.meanwhile(ctx, func(ctx context.Context) error { return s.pending.read(ctx, s.queue, s.decoder.token) })
	if err != nil {
		return err
	}
	s.pending = nil
	s.decoder.afterSnapshot()
	return s.flush(ctx)
}

func (s *stream) flush(ctx context.Context) error {
	msgs, asks := s.decoder.take()
	if !asks.none() {
		s.lookups.besideSnapshot = s.pending != nil
		return s.meanwhile(ctx, func(ctx context.Context) error { return s.lookups.complete(ctx, msgs, asks, s.queue) })
	}
	room := s.queue.Add(msgs...)
	select {
	case <-room:
		return nil
	default:
		return s.await(ctx, room)
	}
}

// meanwhile does work on another connection, while this one goes on reporting.
func (s *stream) meanwhile(ctx context.Context, work func(context.Context) error) error {
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		failure = work(working)
	}()
	err := s.await(ctx, done)
	cancel()
	<-done
	return cmp.Or(err, failure)
}

// await waits for done without reading the socket. The server's requests for
// a reply are then stuck behind its rows, so it is sent replies unasked.
func (s *stream) await(ctx context.Context, done <-chan struct{}) error {
	s.heard = true
	ticker := time.NewTicker(min(tickEvery, s.ping))
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
			if err := s.reportIfDue(); err != nil {
				return err
			}
		}
	}
}

// tick runs each time that the read deadline passes, whether or not rows are coming.
func (s *stream) tick(ctx context.Context) error {
	now := time.Now()
	if s.heard {
		s.heard, s.heardAt = false, now
	} else if silent := now.Sub(s.heardAt); silent > s.silence {
		return classify(fmt.Errorf("nothing came for %s", silent.Round(time.Second)))
	}
	if err := s.wal.Conn().SetReadDeadline(now.Add(min(tickEvery, s.ping))); err != nil {
		return classify(err)
	}
	if err := cmp.Or(ctx.Err(), s.reportIfDue()); err != nil {
		return err
	}

	horizon := s.horizon.Load()
	if horizon != nil && s.source.env.Flow.Samples() && s.pending == nil && !s.decoder.inTransaction && s.decoder.position >= horizon.end {
		s.horizon.Store(nil)
		s.decoder.caughtUp(horizon.now)
	}
	return s.flush(ctx)
}

func (s *stream) reportIfDue() error {
	if quiet := time.Since(s.toldAt) >= s.ping; quiet || s.progress().lsn() > s.told {
		return s.report(quiet && !s.heard)
	}
	return nil
}

// report sends the confirmed position, and never one that was merely received.
func (s *stream) report(wantReply bool) error {
	s.told, s.toldAt = max(s.told, s.progress().lsn()), time.Now()
	if err := s.wal.Conn().SetWriteDeadline(s.toldAt.Add(partingLimit)); err != nil {
		return classify(err)
	}
	return classify(pglogrepl.SendStandbyStatusUpdate(context.Background(), s.wal.PgConn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: s.told, WALFlushPosition: s.told, ReplyRequested: wantReply,
	}))
}
