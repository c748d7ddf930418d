package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// createdKey marks, in its metadata, a stream that sr made and may add subjects to.
	createdKey = "sr.created"
	// queueMaxAge bounds the copy of a queue, which no consumer empties.
	queueMaxAge = 7 * 24 * time.Hour
	// headerRoom is added to a limit on a message's size, and copyOverhead is about what a copy's headers take, names aside.
	headerRoom   = 1024
	copyOverhead = 128
)

// create makes the missing target.
func (w *writer) create(ctx context.Context) (*js.StreamInfo, error) {
	flow, cfg := &w.env.Flow, w.plannedConfig()
	all, selected, err := w.wantedSubjects(ctx)
	if err != nil {
		return nil, err
	}

	// All of the source's subjects, for the sake of flows with other filters.
	for cfg.Subjects = all; ; {
		info, err := w.stream.Create(ctx, cfg)
		switch {
		case err == nil:
			w.env.Logger.Info("created the target stream", "target_stream", cfg.Name, "subjects", cfg.Subjects,
				"retention", cfg.Retention.String(), "replicas", cfg.Replicas, "max_age", cfg.MaxAge)
			return info, nil
		case jsapi.Is(err, jsapi.UnknownField) && cfg.AllowBatchPublish: // a server before 2.14
			cfg.AllowBatchPublish = false
		case jsapi.Is(err, jsapi.StreamExists): // another flow has just made it
			return w.stream.Info(ctx)
		case flow.TargetReplicas == 0 && cfg.Replicas > 1 && (jsapi.Is(err, jsapi.NoReplicas) || jsapi.Is(err, jsapi.NoPeers) && w.stream.Conn.FewerServersThan(cfg.Replicas)):
			cfg.Replicas--
		case jsapi.Is(err, jsapi.SubjectsOverlap) && !slices.Equal(cfg.Subjects, selected):
			cfg.Subjects = selected
		case jsapi.Is(err, jsapi.SubjectsOverlap) && w.besideSource(ctx) && overlap(selected, w.from.info.Config.Subjects):
			return nil, fmt.Errorf("%w: the flow would feed its own source: stream %s listens on %v in the same account; set target_subject_prefix",
				connector.ErrFatal, w.from.stream.Name, selected)
		default:
			return nil, fmt.Errorf("creating it with subjects %v: %w", cfg.Subjects, err)
		}
	}
}

// plannedConfig is what a missing target is first tried with, subjects aside.
func (w *writer) plannedConfig() js.StreamConfig {
	source, largest := &js.StreamInfo{}, 0
	if w.from != nil {
		source, largest = w.from.info, w.from.stream.SizeLimit(w.from.info)
	}
	cfg := translate(source, int64(largest), &w.env.Flow)
	if w.stream.Conn.Lone() && w.env.Flow.TargetReplicas == 0 {
		cfg.Replicas = 1
	}
	return cfg
}

// translate turns a source's configuration into its copy's, subjects aside. It
// takes over only what describes the data. Whatever makes the server write,
// place or refuse messages by itself would do so a second time. largest is the source's limit on a message.
func translate(source *js.StreamInfo, largest int64, flow *config.Flow) js.StreamConfig {
	from := &source.Config
	cfg := js.StreamConfig{
		Name: flow.TargetStream, Description: from.Description,
		Storage: from.Storage, Compression: from.Compression, Replicas: cmp.Or(flow.TargetReplicas, from.Replicas),
		MaxAge: from.MaxAge, MaxMsgs: from.MaxMsgs, MaxBytes: from.MaxBytes, MaxMsgsPerSubject: from.MaxMsgsPerSubject,
		Duplicates: from.Duplicates, DenyDelete: from.DenyDelete, DenyPurge: from.DenyPurge, AllowDirect: from.AllowDirect,
		AllowRollup: from.AllowRollup, AllowMsgTTL: from.AllowMsgTTL, AllowBatchPublish: true,
		Metadata: map[string]string{createdKey: "true"},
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
			cfg.MaxBytes += min(largest, from.MaxBytes)
		}
	case sameKindOfBucket(flow), cfg.Retention != js.LimitsPolicy:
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
