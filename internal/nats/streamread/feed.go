// Package streamread reads a JetStream stream in order and without gaps: every
// message that the server has for a reader arrives, or the reader fails.
//
// A [Feed] reads through a pull consumer, as far ahead as a long link needs.
// A [Getter] reads by message get, which changes nothing on a work queue.
package streamread

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// ErrConsumerLost means that a feed's consumer was deleted, moved or shared.
var ErrConsumerLost = errors.New("consumer lost")

const (
	// slabSize is how many messages are allocated at once, and the most that Next returns.
	slabSize = 256
	// routeDelay is how long the other servers of a cluster may take to hear of a new consumer.
	routeDelay = time.Second
	// defaultHeartbeat is how often the server tells an idle feed that it has nothing.
	defaultHeartbeat = 2 * time.Second
)

// Options tune a feed. The zero value reads ahead a few MiB.
type Options struct {
	// Ahead says how many bytes, counted as by [connector.Message.Size], the
	// feed may have asked for or hold; backlog is whether the server has more.
	// Call [Feed.Refill] when the answer has grown. Least says that one message
	// must be fetched even if it is larger than that.
	Ahead func(backlog bool) (bytes int, least bool)
	// RoundTrip is how long the stream takes to answer, if that is known.
	RoundTrip time.Duration
	// Heartbeat is how often an idle feed gives a [connector.Marker].
	Heartbeat time.Duration
	// Gap hears of sequences that were passed over, with how many messages the
	// server said were waiting before it did so. It must not block.
	Gap func(first, last, waiting uint64)
	// Unparsable hears of a delivery whose metadata cannot be read, which ends the feed.
	Unparsable func()
	// Reuse is the size of a buffer that the messages share, so that they leave no garbage.
	// It is for [Feed.Each], whose visit must then keep no part of a message.
	Reuse int

	// until is the last sequence that is wanted, or 0 for all.
	until uint64
}

// Feed reads one consumer. nats.go's own readers take a message that has a
// Status header and no body for a control message, so this pulls by hand.
type Feed struct {
	stream      jsapi.Stream
	consumer    string
	ephemeral   bool
	opts        Options
	started     time.Time
	inbox       string
	unsubscribe func()
	ready       wake.Signal
	maxBatch    int // the consumer's limit on one request, or 0

	mu       sync.Mutex
	slab     []connector.Message   // being filled
	full     [][]connector.Message // waiting for Next
	err      error
	pulls    pulls
	payloads payloads
	held     int       // size of the messages that Next has yet to return
	count    uint64    // and their number
	dseq     uint64    // the last delivery's number
	seq      uint64    // the stream sequence that was read up to
	waiting  uint64    // messages that the server has yet to deliver
	heard    time.Time // when the server last spoke
	counted  uint64    // dseq at that time: deliveries do not read the clock
	doubted  bool      // the last heartbeat counted a delivery that has not come
}

// start subscribes to a consumer that has made dseq deliveries, up to stream sequence seq.
func (f *Feed) start(dseq, seq, waiting uint64) (*Feed, error) {
	if f.opts.Heartbeat == 0 {
		f.opts.Heartbeat = defaultHeartbeat
	}
	if f.opts.Ahead == nil {
		f.opts.Ahead = func(bool) (int, bool) { return 16 << 20, true }
	}
	f.dseq, f.counted, f.seq, f.waiting, f.heard = dseq, dseq, seq, waiting, time.Now()
	f.inbox, f.ready = f.stream.Conn.Inbox(), wake.New()
	f.pulls.roundTrip, f.started = f.opts.RoundTrip, time.Now()
	f.payloads.reused.size = f.opts.Reuse

	var err error
	f.unsubscribe, err = f.stream.Conn.SubscribeRaw(f.inbox+".*", f.receive)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Next waits for messages and returns those that have arrived, or a marker
// when the server has none. A marker's Time is when it came, by this host's clock.
// From a durable, a message's Position.Token is the subject that acknowledges it.
func (f *Feed) Next(ctx context.Context) ([]connector.Message, error) {
	var silence *time.Timer
	for {
		msgs, err := f.take()
		f.Refill()
		if len(msgs) > 0 || err != nil {
			return msgs, err
		}
		timeout := 2*f.opts.Heartbeat + time.Second
		if silence == nil {
			silence = time.NewTimer(timeout)
		}
		select {
		case <-f.ready:
		case <-silence.C:
			if err := f.Probe(ctx); err != nil {
				return nil, err
			}
			silence.Reset(timeout)
		case <-f.stream.Conn.Lost():
			return nil, f.stream.Conn.Err()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// take hands over the oldest messages. A fault comes only after all that preceded it.
func (f *Feed) take() (msgs []connector.Message, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case len(f.full) > 0:
		msgs, f.full[0] = f.full[0], nil
		f.full = f.full[1:]
	case len(f.slab) > 0:
		n := len(f.slab)
		msgs, f.slab = f.slab[:n:n], f.slab[n:]
	default:
		return nil, f.err
	}
	for i := range msgs {
		if msgs[i].Kind != connector.Marker {
			f.held -= msgs[i].Size()
			f.count--
		}
	}
	return msgs, nil
}

// Unread is how many messages Next has yet to return, as of the last word from the server.
func (f *Feed) Unread() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.waiting + f.count
}

// Progress is the stream sequence that has arrived, and how many messages the server has after it.
func (f *Feed) Progress() (seq, waiting uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seq, f.waiting
}

// Silence is how long the server has said nothing.
func (f *Feed) Silence() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.silence()
}

func (f *Feed) silence() time.Duration {
	if f.counted != f.dseq {
		f.counted, f.heard = f.dseq, time.Now()
	}
	return time.Since(f.heard)
}

// Probe asks whether the consumer is still there, learns its backlog, and keeps
// it from expiring. A feed that is not being read needs this every few seconds.
func (f *Feed) Probe(ctx context.Context) error {
	f.mu.Lock()
	dseq, asked := f.dseq, f.pulls.sent
	f.mu.Unlock()
	info, err := f.stream.Consumer(ctx, f.consumer)

	var touch []byte
	defer func() { f.send(touch, 1) }()
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.dseq != dseq: // messages are arriving, which says more than any reply
		return nil
	case err != nil:
		return fmt.Errorf("consumer %s: %w", f.consumer, err)
	case info == nil:
		return fmt.Errorf("%w: %s was deleted", ErrConsumerLost, f.consumer)
	case f.stream.Conn.Imported() && f.pulls.bytes > 0 && asked == f.pulls.sent && f.silence() > 2*f.opts.Heartbeat:
		return fmt.Errorf("consumer %s answers a request only once; the export of $JS.API.> needs response_type: stream", f.consumer)
	}
	f.waiting = info.NumPending
	if info.NumWaiting > 0 || asked != f.pulls.sent || f.silence() <= time.Second {
		return nil
	}
	if f.pulls.bytes > 0 && f.dseq == 0 {
		// A server that restarts forgets them, and empties a stream in memory. With no
		// deliveries to count, nothing else would show that the sequences are new ones.
		return fmt.Errorf("%w: %s has forgotten its requests", ErrConsumerLost, f.consumer)
	}
	f.pulls.bytes = 0    // any that were open were dropped without a word
	touch = f.request(1) // is refused at once, but counts as activity
	return nil
}

// Learn takes the backlog from a report on the feed's consumer, unless deliveries have overtaken it.
// Heartbeats do not say whether a durable is empty or held up.
func (f *Feed) Learn(info *jetstream.ConsumerInfo) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if info.Name == f.consumer && info.Delivered.Consumer == f.dseq {
		f.waiting = info.NumPending
	}
}

func (f *Feed) receive(msg *natsconn.Delivery) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil {
		return
	}
	idle := len(f.slab) == 0 && len(f.full) == 0
	if len(msg.Reply) > 0 {
		f.err = f.deliver(msg)
	} else {
		f.heard = time.Now()
		f.err = f.status(msg)
	}
	if idle {
		f.ready.Raise()
	}
}

// Fail makes Next return err, after the messages that have arrived.
func (f *Feed) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = cmp.Or(f.err, err)
	f.ready.Raise()
}

func (f *Feed) deliver(msg *natsconn.Delivery) error {
	d, ok := parseDelivery(msg.Reply)
	if !ok {
		if f.opts.Unparsable != nil {
			f.opts.Unparsable()
		}
		return fmt.Errorf("a delivery has the reply subject %q, which is not JetStream's", msg.Reply)
	}
	if d.dseq != f.dseq+1 {
		return fmt.Errorf("%w: %s gave delivery %d after %d", ErrConsumerLost, f.consumer, d.dseq, f.dseq)
	}
	f.dseq, f.doubted = d.dseq, false
	onWire := len(msg.Subject) + len(msg.Reply) + len(msg.Header) + len(msg.Body)
	if d.seq <= f.seq { // a redelivery of what is still on its way to the target
		f.pulls.arrived(onWire, onWire)
		return nil
	}
	f.advance(d.seq - 1)
	f.seq, f.waiting = d.seq, d.waiting
	m := f.add()
	m.Subject = string(msg.Subject)
	m.RawHeader, m.Data = f.payloads.keep(d.seq, msg.Header, msg.Body, f.waiting)
	m.Time, m.Position = time.Unix(0, d.nanos), connector.Position{Seq: d.seq}
	if !f.ephemeral {
		m.Position.Token = string(msg.Reply)
	}
	size := m.Size()
	f.held += size
	f.count++
	f.pulls.arrived(onWire, size)
	return nil
}

// advance notes that the server has passed over everything up to seq.
func (f *Feed) advance(seq uint64) {
	if seq > f.seq {
		if f.opts.Gap != nil {
			f.opts.Gap(f.seq+1, seq, f.waiting)
		}
		f.seq = seq
	}
}

func (f *Feed) add() *connector.Message {
	if len(f.slab) == cap(f.slab) {
		if len(f.slab) > 0 {
			f.full = append(f.full, f.slab)
		}
		// An idle flow stays small, and large messages are handed over a few at a time.
		f.slab = make([]connector.Message, 0, min(f.waiting+8, slabSize, uint64(f.pulls.perMiB())))
	}
	f.slab = f.slab[:len(f.slab)+1]
	return &f.slab[len(f.slab)-1]
}

func (f *Feed) status(msg *natsconn.Delivery) error {
	number := func(name string) uint64 {
		n, _ := strconv.ParseUint(header.Get(msg.Header, name), 10, 63)
		return n
	}
	code, description := header.Status(msg.Header)
	asked, _ := strconv.Atoi(string(msg.Subject[bytes.LastIndexByte(msg.Subject, '.')+1:]))
	switch {
	case code == "100":
		return f.heartbeat(number("Nats-Last-Consumer"), number("Nats-Last-Stream"))
	case code == "408", code == "409" && description == "Batch Completed":
		f.pulls.ended(int(number("Nats-Pending-Bytes")), 0)
	case code == "409" && description == "Message Size Exceeds MaxBytes":
		f.pulls.ended(int(number("Nats-Pending-Bytes")), asked)
	case code == "503" && time.Since(f.started) < routeDelay:
		f.pulls.ended(asked, 0)
	default:
		return fmt.Errorf("%w: %s answered %s %s", ErrConsumerLost, f.consumer, code, description)
	}
	return nil
}

func (f *Feed) heartbeat(dseq, seq uint64) error {
	if dseq != f.dseq {
		// A replicated consumer counts a delivery just before it makes it.
		if f.doubted {
			return fmt.Errorf("%w: %s has made %d deliveries, and %d came here", ErrConsumerLost, f.consumer, dseq, f.dseq)
		}
		f.doubted = true
		return nil
	}
	f.doubted = false
	f.advance(seq)
	if f.ephemeral { // it has no limit on unacknowledged messages to hold it up
		f.waiting = 0
	}
	if f.waiting == 0 && f.count < slabSize && len(f.full) < slabSize {
		*f.add() = connector.Message{Kind: connector.Marker, Position: connector.Position{Seq: f.seq}, Time: time.Now()}
	}
	return nil
}

// Close stops the feed and deletes its consumer, if it made one.
func (f *Feed) Close(ctx context.Context) {
	f.mu.Lock()
	f.err, f.slab, f.full = errors.New("feed is closed"), nil, nil
	f.mu.Unlock()
	f.unsubscribe()
	if f.ephemeral {
		_ = f.stream.DeleteConsumer(ctx, f.consumer) // else it expires
	}
}
