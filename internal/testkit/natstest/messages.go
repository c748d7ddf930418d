package natstest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Fill and Each move at most this much between two answers from the server.
const (
	batchMessages = 2000
	batchBytes    = 16 << 20
)

// Publish stores one message.
func (s *Site) Publish(subject string, header nats.Header, data []byte) {
	s.t.Helper()
	_, err := s.JS.PublishMsg(context.Background(), &nats.Msg{Subject: subject, Header: header, Data: data})
	Must(s.t, err)
}

// Fill stores the payloads numbered first to last, each of size bytes.
func (s *Site) Fill(subject string, first, last, size int) {
	s.t.Helper()
	batch := max(1, min(batchMessages, batchBytes/max(size, 1)))
	for n := first; n <= last; {
		var acks []jetstream.PubAckFuture
		most := batch
		if n == first && len(s.Nodes) > 1 {
			most = 1 // until every server knows of a new stream, publishes are refused, and retried out of order
		}
		for ; n <= last && len(acks) < most; n++ {
			ack, err := s.JS.PublishAsync(subject, Payload(n, size))
			Must(s.t, err)
			acks = append(acks, ack)
		}
		late := time.After(Patience)
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				s.t.Fatalf("publishing to %s: %v", subject, err)
			case <-late:
				s.t.Fatalf("publishing to %s: no answer", subject)
			}
		}
	}
}

// Count is the number of messages in a stream; 0 if it is missing.
func (s *Site) Count(name string) int {
	s.t.Helper()
	count := 0
	Retry(s.t, "counting stream "+name, func(ctx context.Context) error {
		stream, err := s.JS.Stream(ctx, name)
		if err == nil {
			count = int(stream.CachedInfo().State.Msgs)
		}
		return unlessMissing(err)
	})
	return count
}

// WaitFor waits until a stream holds at least count messages.
func (s *Site) WaitFor(stream string, count int) {
	s.t.Helper()
	if !poll(Patience, func() bool { return s.Count(stream) >= count }) {
		s.t.Fatalf("stream %s holds %d messages, want %d", stream, s.Count(stream), count)
	}
}

// Messages returns what [Site.Each] visits.
func (s *Site) Messages(stream, filter string) []*nats.Msg {
	s.t.Helper()
	var msgs []*nats.Msg
	s.Each(stream, filter, func(m *nats.Msg) { msgs = append(msgs, m) })
	return msgs
}

// Each visits, in order, the messages that a limits stream now holds on filter; "" is every subject.
func (s *Site) Each(stream, filter string, visit func(*nats.Msg)) {
	s.t.Helper()
	var consumer *jetstream.ConsumerInfo
	Retry(s.t, "reading stream "+stream, func(ctx context.Context) error {
		created, err := s.JS.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{
			FilterSubject: filter, AckPolicy: jetstream.AckNonePolicy,
			MemoryStorage: true, Replicas: 1, InactiveThreshold: Patience,
		})
		if err == nil {
			consumer = created.CachedInfo()
		}
		return err
	})
	defer func() { _ = s.JS.DeleteConsumer(context.Background(), stream, consumer.Name) }()

	// The client's own consumers take an empty message with a Status header for a control message.
	inbox, prefix, reply := make(chan *nats.Msg, 2*batchMessages), s.Conn.NewInbox(), ""
	sub, err := s.Conn.ChanSubscribe(prefix+".*", inbox)
	Must(s.t, err)
	defer func() { _ = sub.Unsubscribe() }()

	next := fmt.Sprintf(server.JSApiRequestNextT, stream, consumer.Name)
	pull := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, batchMessages, batchBytes)
	for left, expected := consumer.NumPending, 0; left > 0; {
		if expected == 0 {
			reply = fmt.Sprint(prefix, ".", left)
			Must(s.t, s.Conn.PublishRequest(next, reply, pull))
			expected = batchMessages
		}
		select {
		case m := <-inbox:
			switch {
			case m.Reply != "":
				visit(m)
				left, expected = left-1, expected-1
			case m.Subject != reply: // the end of an earlier pull
			case m.Header.Get("Status") == "404":
				if dropped, _ := sub.Dropped(); dropped > 0 {
					s.t.Fatalf("reading stream %s: the test's own client dropped %d messages", stream, dropped)
				}
				return // the rest was removed meanwhile
			default:
				expected = 0
			}
		case <-time.After(Patience):
			s.t.Fatalf("reading stream %s: no answer, with %d messages to go", stream, left)
		}
	}
}

// api makes a JetStream request that the client has no method for.
func (s *Site) api(ctx context.Context, subject string, body []byte) error {
	reply, err := s.Conn.RequestWithContext(ctx, subject, body)
	if err != nil {
		return err
	}
	var response server.ApiResponse
	if err := json.Unmarshal(reply.Data, &response); err != nil {
		return err
	}
	return response.ToError()
}

func unlessMissing(err error) error {
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}
