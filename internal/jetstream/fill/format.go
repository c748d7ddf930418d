package fill

import (
	"context"
	"fmt"
	"io"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// message is a stored message. Its bytes are valid only during the call that gets it.
type message struct {
	seq uint64
	// time is in nanoseconds since 1970.
	time                  int64
	subject, header, body []byte
}

// extent is what a stream held when its fill began.
type extent struct {
	Msgs     uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	FirstSeq uint64 `json:"first_seq"`
	LastSeq  uint64 `json:"last_seq"`
	// Consumers is how many follow, in an archive.
	Consumers int `json:"consumer_count"`
}

func extentOf(state *js.StreamState) extent {
	return extent{Msgs: state.Msgs, Bytes: state.Bytes, FirstSeq: state.FirstSeq, LastSeq: state.LastSeq}
}

// encoder writes what a restore takes. It is given the consumers once: before the messages, or after them.
type encoder interface {
	wantsConsumersFirst() bool
	begin(extent, []consumer) error
	add(*message) error
	end(_ []consumer, places []byte) error
}

// format is what a server restores.
type format int

const (
	// blocks is a tar of a file store's own files. A server takes it four times as fast, but it is no public format.
	blocks format = iota
	// blocksWithPlaces may also have a placesFile, which servers read from 2.15 on.
	blocksWithPlaces
	// archive is a list of messages, which servers take from 2.15 on.
	archive
)

func newEncoder(w io.Writer, made *product) encoder {
	if made.format == archive {
		return newArchiveEncoder(w)
	}
	return newBlockEncoder(w, made.stream.Name, made.raw)
}

// The minor versions of nats-server 2 that the tests restore blocks on, and the first that has the archive.
const (
	oldestWithBlocks  = 10
	newestWithBlocks  = 15
	oldestWithArchive = 15
)

func formatFor(minor int, storage js.StorageType) (format, error) {
	switch {
	case minor < oldestWithBlocks:
		return 0, fmt.Errorf("%w: the target is older than 2.%d", ErrNoRestore, oldestWithBlocks)
	case storage == js.FileStorage && minor < oldestWithArchive:
		return blocks, nil
	case storage == js.FileStorage && minor <= newestWithBlocks:
		return blocksWithPlaces, nil
	case minor < oldestWithArchive:
		return 0, fmt.Errorf("%w: a server before 2.%d restores nothing to memory", ErrNoRestore, oldestWithArchive)
	}
	return archive, nil
}

// minorVersion tells the release of the servers that a connection's calls go to, as far as a format depends on it.
func minorVersion(ctx context.Context, conn *natsconn.Conn) (int, error) {
	var major, minor int
	if _, err := fmt.Sscanf(conn.ConnectedServerVersion(), "%d.%d", &major, &minor); err == nil && major == 2 && conn.Direct() {
		return minor, nil
	}
	account, err := jsapi.Account(ctx, conn)
	if err != nil {
		return 0, noRestoreIfDenied(err)
	}
	if account.API.Level < jsapi.LevelArchive {
		return oldestWithBlocks, nil
	}
	return oldestWithArchive + account.API.Level - jsapi.LevelArchive, nil
}
