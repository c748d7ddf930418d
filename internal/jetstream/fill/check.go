package fill

import (
	"cmp"
	"context"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Check foretells whether a fill would fail with [ErrNoRestore]. It changes nothing.
func Check(ctx context.Context, source, target jsapi.Stream, storage js.StorageType) error {
	if _, err := formatFor(ctx, target.Conn, storage); err != nil {
		return err
	}
	return noRestoreIfDenied(cmp.Or(
		source.Conn.MayPublishAll(ctx, "$JS.API.STREAM.SNAPSHOT."+source.Name, "$JS.SNAPSHOT.ACK."+source.Name+".check.1.1"),
		target.Conn.MayPublishAll(ctx, "$JS.API.STREAM.RESTORE."+target.Name, "$JS.SNAPSHOT.RESTORE."+target.Name+".check"),
	))
}
