// Package streamlog is a [connector.Log] on NATS, and the reads that are built on any log.
package streamlog

import (
	"context"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

var _ connector.Log = natsLog{}

type natsLog struct {
	jsapi.Stream
	retention js.RetentionPolicy
}

// On gives the incarnation of a stream that info describes.
func On(stream jsapi.Stream, info *js.StreamInfo) connector.Stream {
	opened := connector.Stream{
		Log:       natsLog{stream, info.Config.Retention},
		ID:        provenance.StreamID(stream.Name, info.Created),
		Info:      info,
		SizeLimit: stream.SizeLimit(info),
		Domain:    stream.Conn.Domain(),
	}
	if stream.Conn.Lone() {
		opened.Server = stream.Conn.ConnectedServerId()
	}
	return opened
}

func (l natsLog) Describe(ctx context.Context) (*js.StreamInfo, error) { return l.Info(ctx) }

func (l natsLog) Scan(ctx context.Context, r connector.Range, last uint64, visit func(*connector.Message) error) error {
	return streamread.Scan(ctx, l.Stream, l.retention, r, last, visit)
}

func (l natsLog) Subjects(ctx context.Context, filter string, visit func(string)) error {
	return streamread.Subjects(ctx, l.Stream, filter, visit)
}

// AreOne reports whether two ends are the very same stream. An equal id is not
// enough: before 2.15, a stream that is restored elsewhere keeps its creation time.
func AreOne(a, b connector.Stream) bool {
	if a.ID != b.ID {
		return false
	}
	if a.Server != "" && b.Server != "" {
		return a.Server == b.Server
	}
	here, there := a.Info.Cluster, b.Info.Cluster
	return here == nil || there == nil || here.Name == there.Name && here.RaftGroup == there.RaftGroup
}

// BucketHead starts a pattern for the subjects of a bucket's stream, such as "$KV.A.".
// A KV bucket that is filled from others may hold their subjects, and not its own.
func BucketHead(stream connector.Stream) string {
	kind, name := subjects.Bucket(stream.Name())
	cfg, own := &stream.Info.Config, kind+"."+name+"."
	if kind == subjects.KeyValue && (len(cfg.Sources) > 0 || !slices.Equal(cfg.Subjects, []string{own + ">"})) {
		return kind + ".*."
	}
	return own
}
