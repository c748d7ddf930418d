package fill

import (
	"context"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Check foretells whether a fill would fail with [ErrNoRestore]. It changes nothing.
func Check(ctx context.Context, target jsapi.Stream, source *js.StreamInfo) error {
	server, err := releaseBehind(ctx, target.Conn)
	if err != nil {
		return err
	}
	if _, err := formatFor(server, source.Config.Storage, &source.State); err != nil {
		return err
	}
	return noRestoreIfDenied(target.Conn.MayPublishAll(ctx, "$JS.API.STREAM.RESTORE."+target.Name, "$JS.SNAPSHOT.RESTORE."+target.Name+".check"))
}

// CheckSnapshot fails if the user may not take a snapshot. A fill then reads through a consumer.
func CheckSnapshot(ctx context.Context, source jsapi.Stream) error {
	return source.Conn.MayPublishAll(ctx, "$JS.API.STREAM.SNAPSHOT."+source.Name, "$JS.SNAPSHOT.ACK."+source.Name+".check.1.1")
}
