package advisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const pullSize = 5000

// Reader reads a stream of advisories once through, without a gap. It pulls by
// hand because nats.go takes a stored message with a Status header and no body
// for one of the server's own, and then never gets past it.
type Reader struct {
	// Left is how many messages the stream had beyond the last one read, and Last that one's sequence.
	Left, Last uint64

	conn         *nats.Conn
	consumer     jetstream.Consumer
	pull, remove string // subjects
	read         uint64
}

// NewReader makes a consumer that ends by itself. Of from, it uses the start, the filter and HeadersOnly.
func NewReader(ctx context.Context, js jetstream.JetStream, stream string, from jetstream.ConsumerConfig) (*Reader, error) {
	from.AckPolicy, from.MemoryStorage, from.Replicas, from.InactiveThreshold = jetstream.AckNonePolicy, true, 1, 4*patience
	consumer, err := js.CreateConsumer(ctx, stream, from)
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimSuffix(cmp.Or(js.Options().APIPrefix, jetstream.DefaultAPIPrefix), ".")
	if domain := js.Options().Domain; domain != "" {
		prefix = "$JS." + domain + ".API"
	}
	info := consumer.CachedInfo()
	name := stream + "." + info.Name
	return &Reader{Left: info.NumPending, conn: js.Conn(), consumer: consumer, pull: prefix + ".CONSUMER.MSG.NEXT." + name, remove: prefix + ".CONSUMER.DELETE." + name}, nil
}

// Pull visits the next messages. If there are none, it waits a few seconds for one.
// After an error, go on with a new Reader.
func (r *Reader) Pull(ctx context.Context, visit func(*nats.Msg)) error {
	count := min(max(r.Left, 1), pullSize)
	messages := make(chan *nats.Msg, count+1)
	inbox, err := r.conn.ChanSubscribe(r.conn.NewInbox(), messages)
	if err != nil {
		return err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // fails only if it has ended already
	if err := r.conn.PublishRequest(r.pull, inbox.Subject, fmt.Appendf(nil, `{"batch":%d,"expires":%d}`, count, patience/2)); err != nil {
		return err
	}
	for limit := time.NewTimer(patience); count > 0; count-- {
		select {
		case msg := <-messages:
			if msg.Reply == "" {
				return r.ended(ctx, msg)
			}
			meta, err := msg.Metadata()
			if r.read++; err != nil || meta.Sequence.Consumer != r.read {
				return errors.New("a message was lost on the way")
			}
			r.Left, r.Last = meta.NumPending, meta.Sequence.Stream
			visit(msg)
			limit.Reset(patience)
		case <-limit.C:
			return nats.ErrTimeout
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// ended takes the server's word on why a pull is over.
func (r *Reader) ended(ctx context.Context, status *nats.Msg) error {
	if code := status.Header.Get("Status"); code != "408" {
		return fmt.Errorf("the server ended the read: %s %s", code, status.Header.Get("Description"))
	}
	if r.Left == 0 {
		return nil
	}
	// Time ran out: either the rest was removed meanwhile, or the server is slow.
	info, err := r.consumer.Info(ctx)
	if err == nil {
		r.Left = info.NumPending
	}
	return err
}

// Close asks for the consumer's removal, and waits for no answer.
func (r *Reader) Close() { _ = r.conn.PublishRequest(r.remove, r.conn.NewInbox(), nil) }
