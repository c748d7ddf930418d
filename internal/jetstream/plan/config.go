// Package plan says what a flow's target is created with, how it follows its source, what will still differ, and
// what it is left with for its applications. Opening a target applies the plan, and sr check prints it, so the two cannot disagree.
package plan

import (
	"cmp"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// queueMaxAge bounds the copy of a queue, which no consumer empties.
	queueMaxAge = 7 * 24 * time.Hour
	// headerRoom is added to a limit on a message's size, and copyOverhead is about what a copy's headers take,
	// with an id and a site's name, but without the names of the flow and its streams.
	headerRoom   = 1024
	copyOverhead = 192
	// usualSize is assumed of the messages of an empty stream.
	usualSize = 256
)

// SameKindOfBucket reports whether a flow copies a bucket into a bucket.
func SameKindOfBucket(flow *config.Flow) bool {
	from, _ := subjects.Bucket(flow.Stream)
	to, _ := subjects.Bucket(flow.TargetStream)
	return from != "" && from == to && flow.SourceSettings == nil
}

// Source is what a target is planned from.
type Source struct {
	Info *js.StreamInfo
	// Largest is its limit on a message.
	Largest int
	Flow    *config.Flow
	// Tight leaves out the room for headers in max_bytes, where the target's account or servers have none.
	Tight bool
	// Filling adds that room however little the source holds, since the copies are about to fill the target.
	Filling bool
}

// Config turns a source's configuration into its copy's, subjects aside. It
// takes over only what describes the data. Whatever makes the server write,
// place or refuse messages by itself would do so a second time. lone says that the target's server is in no cluster.
func (from Source) Config(lone bool) js.StreamConfig {
	flow, source := from.Flow, &from.Info.Config
	// A source that is itself a copy has room for headers already. In a ring, adding to that would never end.
	declared := Declared(source)
	cfg := js.StreamConfig{Name: flow.TargetStream, AllowBatchPublish: true}
	for _, s := range settings() {
		if s.carry >= atCreation {
			s.give(&cfg, source)
		}
	}
	cfg.Metadata = withKey(declared.Metadata, createdKey, "true")
	cfg.Replicas = cmp.Or(flow.TargetReplicas, source.Replicas)
	if lone && flow.TargetReplicas == 0 {
		cfg.Replicas = 1
	}
	if source.MaxMsgSize > 0 {
		cfg.MaxMsgSize = max(declared.MaxMsgSize+headerRoom, source.MaxMsgSize) // unless that overflows
	}
	switch flow.TargetRetention {
	case "interest":
		cfg.Retention = js.InterestPolicy
	case "workqueue":
		cfg.Retention = js.WorkQueuePolicy
	}

	// A source that refuses messages rather than drop any must not have a copy that drops them.
	unqueued := source.Retention != js.LimitsPolicy && cfg.Retention == js.LimitsPolicy
	switch state := &from.Info.State; {
	case source.Discard == js.DiscardOld:
		// Nor must the added headers push out of the copy what the source still holds. The room is reserved, so it is added only as the source fills.
		halfFull := int64(state.Bytes)+int64(state.Msgs)*from.overhead() > source.MaxBytes/2
		if source.MaxBytes > 0 && (halfFull || from.Filling) {
			cfg.MaxBytes = from.withHeaders(from.averageSize())
		}
	case unqueued: // its limits were on the backlog, and the copy never drains
		cfg.MaxMsgs, cfg.MaxBytes, cfg.MaxMsgsPerSubject = -1, -1, -1
	case source.MaxBytes > 0:
		cfg.Discard, cfg.MaxBytes = js.DiscardNew, from.withHeaders(from.averageSize())
	case SameKindOfBucket(flow), cfg.Retention != js.LimitsPolicy:
		cfg.Discard = js.DiscardNew
	}

	cfg.MaxAge, cfg.MaxBytes = cmp.Or(flow.TargetMaxAge, cfg.MaxAge), cmp.Or(int64(flow.TargetMaxBytes), cfg.MaxBytes)
	if unqueued && flow.TargetRetention == "" && cfg.MaxAge == 0 && cfg.MaxBytes <= 0 && cfg.MaxMsgs <= 0 {
		cfg.MaxAge = queueMaxAge
	}
	if cfg.MaxAge > 0 {
		cfg.Duplicates = min(cfg.Duplicates, cfg.MaxAge)
	}
	return cfg
}

func (from Source) overhead() int64 {
	flow := from.Flow
	return int64(copyOverhead + len(flow.Stream) + len(flow.Name) + len(flow.TargetStream) + len(flow.TargetSubjectPrefix))
}

// CopySize is at least what the copy of a message counts against the target's max_bytes.
func (from Source) CopySize(m *connector.Message) int64 {
	const record = 64 // a store's own bytes for a message
	return int64(len(m.Subject)+len(m.RawHeader)+len(m.Data)) + from.overhead() + record
}

func (from Source) averageSize() int64 {
	if state := &from.Info.State; state.Msgs > 0 {
		return int64(state.Bytes/state.Msgs) + 1
	}
	return usualSize
}

// withHeaders is the source's max_bytes, with room for the headers of each message of some size that fits it.
func (from Source) withHeaders(size int64) int64 {
	source := &from.Info.Config
	if from.Tight {
		return source.MaxBytes
	}
	limit := Declared(source).MaxBytes
	room := limit / size * from.overhead()
	if source.Discard == js.DiscardNew && source.MaxMsgsPerSubject > 0 { // in a batch, a message must fit beside the one that it replaces
		room += min(int64(from.Largest), limit)
	}
	return max(limit+room, source.MaxBytes)
}

// mostBytes is the largest max_bytes that room for headers accounts for.
func (from Source) mostBytes() int64 {
	most := from.withHeaders(min(from.averageSize(), usualSize))
	return max(most+most/4, most) // unless that overflows
}
