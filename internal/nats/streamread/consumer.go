package streamread

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// lifetime is how long a consumer outlives a process that could not delete it.
const lifetime = 10 * time.Second

const description = "temporary reader of Stream Replicator"

// IsTemporary reports whether a consumer is some [Feed]'s own.
func IsTemporary(c *jetstream.ConsumerInfo) bool { return c.Config.Description == description }

// NewFeed reads a range through a consumer of its own, which needs no acknowledgements.
func NewFeed(ctx context.Context, stream jsapi.Stream, r connector.Range, opts Options) (*Feed, error) {
	asked := time.Now()
	info, err := newConsumer(ctx, stream, r)
	if err != nil {
		return nil, err
	}
	// Making a consumer can take far longer than a round trip, but never less.
	took := time.Since(asked)
	opts.RoundTrip = min(cmp.Or(opts.RoundTrip, took), took)
	f := &Feed{stream: stream, consumer: info.Name, maxBatch: info.Config.MaxRequestBatch, ephemeral: true, opts: opts}
	f.pulls.headersOnly = r.HeadersOnly
	return f.start(0, max(r.From, 1)-1, info.NumPending)
}

// Attach reads a durable consumer from where info says that it stands.
// It passes over redeliveries: the caller deals with what was delivered before.
func Attach(stream jsapi.Stream, info *jetstream.ConsumerInfo, opts Options) (*Feed, error) {
	f := &Feed{stream: stream, consumer: info.Name, maxBatch: info.Config.MaxRequestBatch, opts: opts}
	return f.start(info.Delivered.Consumer, info.Delivered.Stream, info.NumPending)
}

// Count is how many messages a range holds.
func Count(ctx context.Context, stream jsapi.Stream, r connector.Range) (uint64, error) {
	info, err := newConsumer(ctx, stream, r)
	if err != nil {
		return 0, err
	}
	return info.NumPending, stream.DeleteConsumer(ctx, info.Name)
}

func newConsumer(ctx context.Context, stream jsapi.Stream, r connector.Range) (*jetstream.ConsumerInfo, error) {
	// The name is in every delivery, so it is short.
	name := jsapi.TemporaryName()
	cfg := jetstream.ConsumerConfig{
		Name:              name,
		Description:       description,
		DeliverPolicy:     jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:       max(r.From, 1),
		FilterSubject:     r.Filter,
		HeadersOnly:       r.HeadersOnly,
		AckPolicy:         jetstream.AckNonePolicy,
		Replicas:          1,
		MemoryStorage:     true,
		InactiveThreshold: lifetime,
	}
	if !r.Since.IsZero() {
		cfg.DeliverPolicy, cfg.OptStartSeq, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, &r.Since
	}
	info, err := stream.PutConsumer(ctx, cfg)
	if jsapi.Is(err, jsapi.ReplicasMustMatch) { // an interest stream
		cfg.Replicas = 0
		info, err = stream.PutConsumer(ctx, cfg)
	}
	if err != nil && ctx.Err() != nil { // it may have been made all the same
		_ = stream.Conn.PublishRequest("$JS.API.CONSUMER.DELETE."+stream.Name+"."+name, stream.Conn.Inbox(), nil)
	}
	return info, err
}
