package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// pieceHeader is "<digest of the letter> <number, from 1> <of how many>".
	pieceHeader = "Choria-SR-Dead-Letter-Piece"
	pieceFormat = "%s %d %d"
	// headerRoom is more than a piece's headers take.
	headerRoom = 192
	leastPiece = 32
)

// stream keeps letters on a subject that a JetStream stream captures. "Too
// large" is the commonest reason for a letter, so one that does not fit in a
// message is stored in pieces.
type stream struct {
	pool     *natsconn.Pool
	endpoint config.Endpoint
	subject  string
	// own is the flow's own stream at this end, if letters must stay out of it.
	own string
	// checked is the connection on which the capturing stream was last found fit.
	checked atomic.Pointer[natsconn.Conn]
}

func newStream(flow *config.Flow, pool *natsconn.Pool) *stream {
	s := &stream{pool: pool, subject: flow.DeadLetter.Subject}
	if flow.SourceSettings != nil {
		s.endpoint, s.own = flow.Target(), flow.TargetStream
		return s
	}
	s.endpoint = flow.Source()
	if flow.FilterSubject == "" || subjects.Match(flow.FilterSubject, s.subject) {
		s.own = flow.Stream
	}
	return s
}

func (s *stream) put(ctx context.Context, id digest, letter []byte) error {
	conn, err := s.pool.Get(ctx, s.endpoint)
	if err != nil {
		return err
	}
	defer conn.Release()
	if s.checked.Load() != conn {
		if err := s.check(ctx, conn); err != nil {
			return err
		}
		s.checked.Store(conn)
	}
	// The stream's own limit shows only in its refusal.
	for size := max(int(conn.MaxPayload())-headerRoom, leastPiece); ; size = min(size, len(letter)) / 2 {
		err := s.publish(ctx, conn, id, letter, size)
		if err == nil {
			return nil
		}
		if !jsapi.Is(err, jsapi.MessageTooLarge) || size < 2*leastPiece {
			s.checked.Store(nil)
			return err
		}
	}
}

// check refuses a stream in which a letter would do harm, or be dropped at once.
func (s *stream) check(ctx context.Context, conn *natsconn.Conn) error {
	info, err := s.find(ctx, conn)
	switch {
	case errors.Is(err, natsconn.ErrDenied):
		return nil // an account that may only publish learns the stream from the ack
	case err != nil:
		return err
	case info.Config.Retention == jetstream.InterestPolicy && info.State.Consumers == 0:
		return fmt.Errorf("stream %s would drop it at once, having interest retention and no consumer", info.Config.Name)
	}
	return s.refuseOwn(info.Config.Name)
}

func (s *stream) refuseOwn(name string) error {
	if name != s.own {
		return nil
	}
	return fmt.Errorf("dead_letter.subject %s is captured by %s, which this flow copies; choose a subject of another stream", s.subject, name)
}

func (s *stream) noStream() error {
	return fmt.Errorf("no stream captures dead_letter.subject %s; create one", s.subject)
}

// publish stores the letter in pieces of at most size bytes.
func (s *stream) publish(ctx context.Context, conn *natsconn.Conn, id digest, letter []byte, size int) error {
	pieces := slices.Collect(slices.Chunk(letter, size))
	// Another attempt's letter differs in its time, so pieces go by their content.
	whole := fmt.Sprintf("%x-%d", digestOf(letter), size)
	for i, piece := range pieces {
		m := &nats.Msg{Subject: s.subject, Data: piece, Header: nats.Header{jetstream.MsgIDHeader: {fmt.Sprintf("%x", id)}}}
		if len(pieces) > 1 {
			m.Header.Set(jetstream.MsgIDHeader, fmt.Sprintf("%s-%d", whole, i+1))
			m.Header.Set(pieceHeader, fmt.Sprintf(pieceFormat, whole, i+1, len(pieces)))
		}
		ack, err := jsapi.Publish(ctx, conn, m)
		switch {
		case errors.Is(err, nats.ErrNoResponders):
			return s.noStream()
		case err != nil:
			return fmt.Errorf("dead_letter.subject %s: %w", s.subject, err)
		}
		if err := s.refuseOwn(ack.Stream); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) each(ctx context.Context, visit func(place string, letter []byte) error) error {
	conn, err := s.pool.Get(ctx, s.endpoint)
	if err != nil {
		return err
	}
	defer conn.Release()
	info, err := s.find(ctx, conn)
	if err != nil {
		return err
	}
	unfinished := assembly{}
	from := jsapi.Stream{Conn: conn, Name: info.Config.Name}
	all := connector.Range{Filter: s.subject, From: 1}
	return streamread.Scan(ctx, from, info.Config.Retention, all, info.State.LastSeq, func(m *connector.Message) error {
		letter, whole := unfinished.add(m)
		if !whole {
			return nil
		}
		return visit(fmt.Sprintf("stream %s sequence %d", from.Name, m.Position.Seq), letter)
	})
}

// assembly holds the pieces so far of each letter. One that is never finished
// was never confirmed, so its flow stored it again.
type assembly map[string][][]byte

func (a assembly) add(m *connector.Message) (letter []byte, whole bool) {
	var name string
	var number, count int
	if _, err := fmt.Sscanf(header.Get(m.RawHeader, pieceHeader), pieceFormat, &name, &number, &count); err != nil {
		return m.Data, true
	}
	if number != len(a[name])+1 { // a repeat, or its start has expired
		return nil, false
	}
	a[name] = append(a[name], m.Data)
	if number < count {
		return nil, false
	}
	defer delete(a, name)
	return slices.Concat(a[name]...), true
}

// find describes the stream that captures the subject.
func (s *stream) find(ctx context.Context, conn *natsconn.Conn) (*jetstream.StreamInfo, error) {
	info, err := jsapi.StreamFor(ctx, conn, s.subject)
	if err == nil && info == nil {
		return nil, s.noStream()
	}
	return info, err
}
