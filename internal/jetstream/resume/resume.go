// Package resume finds where a flow between two streams goes on.
//
// [Flow.Gather] reads the facts from both streams, and fences off the last writer. [Decide] then weighs
// them, with no I/O. The flow goes on after the newest copy that the target has or has had. It
// goes back only on proof that the target lacks something, and where it cannot tell, it repeats rather than skips.
package resume

import (
	"context"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Flow is a flow's two streams, and what tells its copies from other messages.
type Flow struct {
	Source connector.SourceStream
	Target connector.Stream
	Names  provenance.Names
	// Origin and Returns know the messages that were once copied out of the source, and out of the target.
	Origin, Returns *provenance.Incarnation

	// First is where the flow first started, and HasStart says that a setting chose that.
	First    uint64
	HasStart bool
	Filter   string
	Mapping  subjects.Mapping
	// Cover, Rule and Address are as in a [checkpoint.Confirmation].
	Cover, Rule, Address string

	// Selective says that the flow may pass over a message that Filter selects, and Samples that it does so by what came before.
	Selective, Samples bool
	// KeepsIDs says that the target may drop a copy as a duplicate of another writer's message.
	KeepsIDs bool
	// Refills says that a purged target is filled again.
	Refills bool

	// Foreign, unless it is nil, is shown each message that a search meets and that is not the flow's. An error ends the search.
	Foreign func(*connector.Message) error
}

// Discards reports whether a stream may drop a message as soon as it has stored it.
// The newest copy is then not always there to be found, so every copy needs an id.
func Discards(cfg *js.StreamConfig) bool {
	return cfg.Retention != js.LimitsPolicy || Replaces(cfg) || cfg.AllowMsgTTL
}

// Replaces reports whether a stream's message may take the place of earlier ones.
func Replaces(cfg *js.StreamConfig) bool { return cfg.MaxMsgsPerSubject > 0 || cfg.AllowRollup }

// Replicated reports whether a stream proposes each message to its peers before it stores it.
func Replicated(info *js.StreamInfo) bool {
	return info.Config.Replicas > 1 || info.Cluster != nil && len(info.Cluster.Replicas) > 0
}

// IngestConfig describes a target to the write protocol.
func IngestConfig(target *js.StreamInfo, roundTrip time.Duration) ingest.Config {
	cfg := &target.Config
	return ingest.Config{
		Batches: cfg.AllowBatchPublish, Replicated: Replicated(target), Prechecks: jsapi.Level(target) >= jsapi.LevelPrechecks,
		Readable: cfg.Retention == js.LimitsPolicy, Transforms: cfg.SubjectTransform != nil, Window: cfg.Duplicates, RoundTrip: roundTrip,
	}
}

// AtLimit reports whether a stream is so full that it drops its oldest messages.
func AtLimit(info *js.StreamInfo) bool {
	cfg, state := &info.Config, &info.State
	return cfg.Discard == js.DiscardOld &&
		(cfg.MaxMsgs > 0 && state.Msgs >= uint64(cfg.MaxMsgs) || cfg.MaxBytes > 0 && state.Bytes >= uint64(cfg.MaxBytes)/2)
}

// MayHaveExpired reports whether a stream's limits can have removed a message that it stored at this Unix time, in ms.
func MayHaveExpired(info *js.StreamInfo, millis int64) bool {
	cfg := &info.Config
	dropsOldest := cfg.Discard == js.DiscardOld && (cfg.MaxMsgs > 0 || cfg.MaxBytes > 0)
	return dropsOldest || cfg.MaxAge > 0 && info.TimeStamp.Sub(time.UnixMilli(millis)) >= cfg.MaxAge
}

// Removed counts the messages that a stream has had and has no more.
func Removed(info *js.StreamInfo) uint64 { return info.State.LastSeq - info.State.Msgs }

// holdsAllAfter reports whether each of a stream's sequences above seq has its message.
func holdsAllAfter(info *js.StreamInfo, seq uint64) bool {
	return info.State.NumDeleted == 0 && info.State.FirstSeq <= seq+1
}

// CopyOf gives m as a copy by this flow, from the source as it is now, or else nil.
func (f *Flow) CopyOf(m *connector.Message) *provenance.Copy {
	if c := f.Names.CopyOf(m); c != nil && c.SourceID == f.Source.ID {
		return c
	}
	return nil
}

// Loops reports whether a source message has been in the target before, or is going round a ring.
func (f *Flow) Loops(ctx context.Context, m *connector.Message) (bool, error) {
	return provenance.Loops(ctx, m, f.Origin, f.Returns)
}
