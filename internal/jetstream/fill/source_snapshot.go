package fill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/s2"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/snapshot"
)

// maxDeleted bounds the list of deleted sequences that reading blocks needs.
const maxDeleted = 1 << 20

func hasArchive(info *js.StreamInfo) bool { return jsapi.Level(info) >= jsapi.LevelArchive }

func canSnapshot(stream jsapi.Stream, info *js.StreamInfo) bool {
	switch {
	case stream.Conn.Imported(): // its chunks would stay in the other account
		return false
	case hasArchive(info):
		return true
	case releaseOf(info).hasEarlyStore() && info.Config.Retention != js.LimitsPolicy: // it would keep the jobs that are done meanwhile
		return false
	}
	return info.Config.Storage == js.FileStorage && info.State.NumDeleted <= maxDeleted
}

// isRefusal reports whether a snapshot is not allowed, or is refused by the server, as it is while another runs.
func isRefusal(err error) bool {
	return errors.Is(err, natsconn.ErrDenied) || jsapi.Is(err, jsapi.SnapshotRefused)
}

func decompress(chunks io.Reader) io.Reader {
	return s2.NewReader(chunks, s2.ReaderAllocBlock(readSize))
}

func (s *source) readSnapshot(ctx context.Context) error {
	if !hasArchive(s.info) {
		return s.readBlocks(ctx)
	}
	// One consumer that does not answer fails a cluster's snapshot, so only the first asks for them.
	withConsumers := !s.hasConsumers && s.vainSnapshots == 0
	chunks, err := snapshot.Open(ctx, s.stream, snapshot.Options{Window: s.window, Consumers: withConsumers})
	if err != nil {
		return err
	}
	defer chunks.Close()
	decoder := archiveDecoder{input{from: decompress(chunks)}}
	held, consumers, err := decoder.head()
	if err != nil {
		return err
	}
	if withConsumers {
		s.consumers, s.hasConsumers = consumers, true
	}
	if err := s.begin(ctx, held); err != nil {
		return err
	}
	if err := decoder.messages(func(m *message) error { return s.to.add(ctx, m) }); err != nil || s.to.count >= held.Msgs {
		return err
	}
	return s.checkGap(ctx, s.to.seq+1, s.to.last+1) // a store that is closed meanwhile may look like one that has ended
}

// readBlocks reads the snapshot of a server before 2.15. Blocks still hold deleted messages, so it first asks which those are.
func (s *source) readBlocks(ctx context.Context) error {
	info, err := s.stream.Deleted(ctx)
	if err != nil {
		return err
	}
	if err := s.begin(ctx, extentOf(&info.State)); err != nil {
		return err
	}
	if info.State.Msgs == 0 && info.State.Consumers == 0 {
		return nil
	}
	slices.Sort(info.State.Deleted)
	live := liveSequences{next: info.State.FirstSeq, deleted: info.State.Deleted}
	chunks, err := snapshot.Open(ctx, s.stream, snapshot.Options{Window: s.window, Consumers: !s.hasConsumers})
	if err != nil {
		return err
	}
	defer chunks.Close()
	consumers, err := decodeBlocks(decompress(chunks), s.stream.Name, func(m *message, startsBlock bool) error {
		if startsBlock {
			if err := s.checkGap(ctx, live.from(s.to.seq+1), m.seq); err != nil {
				return err
			}
		}
		if live.from(m.seq) != m.seq {
			return nil
		}
		return s.to.add(ctx, m)
	})
	if err != nil {
		return err
	}
	if !s.hasConsumers { // a cluster's snapshot has only those that are on the stream's leader
		s.consumers = consumers
	}
	return s.checkGap(ctx, live.from(s.to.seq+1), s.to.last+1)
}

// checkGap fails if the source has a message from expected on and before found.
// A server that removes a block during a snapshot may leave out another without a word.
func (s *source) checkGap(ctx context.Context, expected, found uint64) error {
	found = min(found, s.to.last+1)
	if expected >= found {
		return nil
	}
	m, err := s.stream.Next(ctx, "", expected)
	if m != nil && m.Position.Seq < found {
		return fmt.Errorf("the snapshot lacks message %d", m.Position.Seq)
	}
	return err
}

// liveSequences walks the sequences that are not deleted, forwards only.
type liveSequences struct {
	next    uint64
	deleted []uint64
}

// from gives the first live sequence from seq on, or from the furthest that it was asked for.
func (l *liveSequences) from(seq uint64) uint64 {
	l.next = max(l.next, seq)
	for len(l.deleted) > 0 && l.deleted[0] <= l.next {
		if l.deleted[0] == l.next {
			l.next++
		}
		l.deleted = l.deleted[1:]
	}
	return l.next
}
