package migrate

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// A snapshot is of a whole stream. It pays from so many messages on, if they are at least a share of all.
	// A work queue can otherwise be read only by message get, so there it pays sooner.
	snapshotFrom, snapshotShare           = 4096, 3
	queueSnapshotFrom, queueSnapshotShare = 256, 30
	// fewGets are made sooner than a range is read again.
	fewGets = 256
)

// side is one of the two streams in the comparison of a replica.
type side struct {
	end
	// which is "source" or "target".
	which string
	log   *slog.Logger
	ahead int
	// alone holds the sequences of the messages that the other side did not have.
	alone   seqSet
	witness witness
}

func (s *side) blame(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", s.which, err)
	}
	return nil
}

// atMost is how many messages the stream can have from first to last.
func (s *side) atMost(first, last uint64) uint64 {
	first = max(first, s.info.State.FirstSeq)
	return min(s.info.State.Msgs, last+1-min(first, last+1))
}

// snapshotPays reports whether the messages from first to last are best read by snapshot.
func (s *side) snapshotPays(first, last uint64) bool {
	// Older servers have another format, and 2.10 keeps the jobs that are acknowledged during a snapshot.
	// An import carries only replies, and a snapshot's chunks are none.
	if jsapi.Level(s.info) < jsapi.LevelNewTimeOnRestore || s.Conn.Imported() {
		return false
	}
	least, share := uint64(snapshotFrom), uint64(snapshotShare)
	if s.info.Config.Retention == js.WorkQueuePolicy {
		least, share = queueSnapshotFrom, queueSnapshotShare
	}
	count := s.atMost(first, last)
	return count >= least && count*share >= s.info.State.Msgs
}

// messages gives those from first to last, each valid until the next. Where a snapshot is refused or breaks off, it reads on without one.
func (s *side) messages(ctx context.Context, first, last uint64) iter.Seq2[*connector.Message, error] {
	return func(yield func(*connector.Message, error) bool) {
		visit := func(m *connector.Message) error {
			switch seq := m.Position.Seq; {
			case seq < first:
			case seq > last || !yield(m, nil):
				return errStop
			default:
				first = seq + 1
			}
			return nil
		}
		if s.atMost(first, last) == 0 {
			return
		}
		if s.snapshotPays(first, last) {
			err := readArchive(ctx, s.Stream, s.ahead, visit)
			if err == nil || errors.Is(err, errStop) {
				return
			}
			if ctx.Err() == nil {
				s.log.Warn("reading without a snapshot, which is slower", "end", s.which, "stream", s.Name, "reason", err)
			}
		}
		span := connector.Range{From: max(first, s.info.State.FirstSeq), Ahead: s.ahead}
		if err := s.scan(ctx, span, last, visit); err != nil {
			yield(nil, s.blame(err))
		}
	}
}

// recheck takes out of alone what the stream has removed since it was read.
func (s *side) recheck(ctx context.Context) error {
	if err := s.refresh(ctx); err != nil {
		return s.blame(err)
	}
	var count, first, last uint64
	for seq := range s.alone.all() {
		if seq < s.info.State.FirstSeq {
			s.alone.take(seq)
			continue
		}
		count++
		if first == 0 {
			first = seq
		}
		last = seq
	}
	if count <= fewGets {
		return s.recheckEach(ctx)
	}
	still := seqSet{}
	for m, err := range s.messages(ctx, first, last) {
		if err != nil {
			return err
		}
		if s.alone.has(m.Position.Seq) {
			still.add(m.Position.Seq)
		}
	}
	s.alone = still
	return nil
}

func (s *side) recheckEach(ctx context.Context) error {
	seqs := slices.Collect(s.alone.all())
	gone := make([]bool, len(seqs))
	err := each(reading, len(seqs), func(i int) error {
		m, err := s.Get(ctx, seqs[i])
		gone[i] = m == nil
		return err
	})
	for i, seq := range seqs {
		if gone[i] {
			s.alone.take(seq)
		}
	}
	return s.blame(err)
}

// confirm has the server bear out what was read from first to last.
func (s *side) confirm(ctx context.Context, first, last uint64) error {
	if err := s.witness.checkSamples(ctx, &s.end); err != nil {
		return s.blame(err)
	}
	if err := s.refresh(ctx); err != nil {
		return s.blame(err)
	}
	return s.blame(s.witness.checkCount(&s.end, first, last))
}
