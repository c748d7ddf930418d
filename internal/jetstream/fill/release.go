package fill

import (
	"context"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// The minor versions between which the tests restore blocks, and the first that has the archive.
const (
	oldestWithBlocks  = 10
	newestWithBlocks  = 15
	oldestWithArchive = 15
)

// release is a version of nats-server 2.
type release struct{ minor, patch int }

func parseRelease(version string) (r release, ok bool) {
	_, err := fmt.Sscanf(version, "2.%d.%d", &r.minor, &r.patch)
	return r, err == nil
}

// releaseOf tells the release that gave info. Only 2.10 does not say.
func releaseOf(info *js.StreamInfo) release {
	if r, ok := parseRelease(info.Config.Metadata["_nats.ver"]); ok {
		return r
	}
	return earliestAt(jsapi.Level(info))
}

// releaseBehind tells the release that a connection's calls go to or, if they go elsewhere, the earliest that it may be.
func releaseBehind(ctx context.Context, conn *natsconn.Conn) (release, error) {
	if r, ok := parseRelease(conn.ConnectedServerVersion()); ok && conn.Direct() {
		return r, nil
	}
	account, err := jsapi.Account(ctx, conn)
	if err != nil {
		return release{}, noRestoreIfDenied(err)
	}
	return earliestAt(account.API.Level), nil
}

func earliestAt(level int) release {
	switch {
	case level >= jsapi.LevelArchive:
		return release{minor: oldestWithArchive + level - jsapi.LevelArchive}
	case level >= jsapi.LevelBatches:
		return release{minor: 14}
	}
	return release{minor: oldestWithBlocks + min(level, jsapi.LevelPrechecks)}
}

// hasEarlyStore reports whether a release is before 2.11.12 or 2.12.4. Their file store has two faults. It refuses
// to delete messages during a snapshot. And to encrypt a restored block, it counts up to that from sequence 1.
func (r release) hasEarlyStore() bool {
	return r.minor < 11 || r.minor == 11 && r.patch < 12 || r.minor == 12 && r.patch < 4
}

// purgesAtFirstSeq reports whether a release may purge a stream that it opens, if that still starts at its first_seq.
func (r release) purgesAtFirstSeq() bool { return r.minor < 11 || r.minor == 11 && r.patch < 11 }
