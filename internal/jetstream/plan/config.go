// Package plan says what a flow's target is created with, and whether there is room for it.
// Opening a target applies the plan, and sr check prints it, so the two cannot disagree.
package plan

import (
	"cmp"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// queueMaxAge bounds the copy of a queue, which no consumer empties.
	queueMaxAge = 7 * 24 * time.Hour
	// headerRoom is added to a limit on a message's size, and copyOverhead is about what a copy's headers take,
	// with an id and a site's name, but without the names of the flow and its streams.
	headerRoom   = 1024
	copyOverhead = 192
)

// SameKindOfBucket reports whether a flow copies a bucket into a bucket.
func SameKindOfBucket(flow *config.Flow) bool {
	from, _ := subjects.Bucket(flow.Stream)
	to, _ := subjects.Bucket(flow.TargetStream)
	return from != "" && from == to && flow.SourceSettings == nil
}

// Config turns a source's configuration into its copy's, subjects aside. It
// takes over only what describes the data. Whatever makes the server write,
// place or refuse messages by itself would do so a second time. largest is the source's
// limit on a message, and lone says that the target's server is in no cluster.
func Config(source *js.StreamInfo, largest int, flow *config.Flow, lone bool) js.StreamConfig {
	from := &source.Config
	cfg := js.StreamConfig{
		Name: flow.TargetStream, Description: from.Description,
		Storage: from.Storage, Compression: from.Compression, Replicas: cmp.Or(flow.TargetReplicas, from.Replicas),
		MaxAge: from.MaxAge, MaxMsgs: from.MaxMsgs, MaxBytes: from.MaxBytes, MaxMsgsPerSubject: from.MaxMsgsPerSubject,
		Duplicates: from.Duplicates, DenyDelete: from.DenyDelete, DenyPurge: from.DenyPurge, AllowDirect: from.AllowDirect,
		AllowRollup: from.AllowRollup, AllowMsgTTL: from.AllowMsgTTL, AllowBatchPublish: true,
		Metadata: map[string]string{createdKey: "true"},
	}
	if lone && flow.TargetReplicas == 0 {
		cfg.Replicas = 1
	}
	for key, value := range from.Metadata {
		if !strings.HasPrefix(key, "_nats.") {
			cfg.Metadata[key] = value
		}
	}
	if from.MaxMsgSize > 0 {
		cfg.MaxMsgSize = max(from.MaxMsgSize+headerRoom, from.MaxMsgSize) // unless that overflows
	}
	switch flow.TargetRetention {
	case "interest":
		cfg.Retention = js.InterestPolicy
	case "workqueue":
		cfg.Retention = js.WorkQueuePolicy
	}

	// A source that refuses messages rather than drop any must not have a copy that drops them.
	overhead := int64(copyOverhead + len(flow.Stream) + len(flow.Name) + len(flow.TargetStream) + len(flow.TargetSubjectPrefix))
	unqueued := from.Retention != js.LimitsPolicy && cfg.Retention == js.LimitsPolicy
	switch {
	case from.Discard == js.DiscardOld:
		// Nor must the added headers push out of the copy what the source still holds.
		if from.MaxBytes > 0 && int64(source.State.Bytes)+int64(source.State.Msgs)*overhead > from.MaxBytes {
			cfg.MaxBytes = withHeaders(source, overhead)
		}
	case unqueued: // its limits were on the backlog, and the copy never drains
		cfg.MaxMsgs, cfg.MaxBytes, cfg.MaxMsgsPerSubject = -1, -1, -1
	case from.MaxBytes > 0:
		cfg.Discard, cfg.MaxBytes = js.DiscardNew, withHeaders(source, overhead)
		if from.MaxMsgsPerSubject > 0 { // in a batch, a message must fit beside the one that it replaces
			cfg.MaxBytes += min(int64(largest), from.MaxBytes)
		}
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

// withHeaders is the source's max_bytes, with overhead for each message that fits it.
func withHeaders(source *js.StreamInfo, overhead int64) int64 {
	size := int64(256)
	if source.State.Msgs > 0 {
		size = int64(source.State.Bytes/source.State.Msgs) + 1
	}
	return source.Config.MaxBytes + source.Config.MaxBytes/size*overhead
}
