package fill

import (
	"fmt"
	"io"

	js "github.com/nats-io/nats.go/jetstream"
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

// An early store that encrypts takes memory for each sequence, and time for each sequence and block. No
// client can tell whether it does, so it is not sent a stream that would take it more than 0.5 GiB or a minute.
const (
	maxEarlySequence = 1 << 27
	maxEarlyCounting = 1 << 31
)

func formatFor(target release, storage js.StorageType, held *js.StreamState) (format, error) {
	blockCount := held.Bytes/blockSize + min(held.Msgs, (held.LastSeq+1-held.FirstSeq)/blockSpan+1)
	switch {
	case target.minor < oldestWithBlocks:
		return 0, fmt.Errorf("%w: the target is older than 2.%d", ErrNoRestore, oldestWithBlocks)
	case target.minor > newestWithBlocks, target.minor >= oldestWithArchive && storage != js.FileStorage:
		return archive, nil
	case target.minor >= oldestWithArchive:
		return blocksWithPlaces, nil
	case storage != js.FileStorage:
		return 0, fmt.Errorf("%w: a server before 2.%d restores nothing to memory", ErrNoRestore, oldestWithArchive)
	case target.hasEarlyStore() && blockCount > 0 && held.LastSeq > min(maxEarlySequence, maxEarlyCounting/blockCount):
		return 0, fmt.Errorf("%w: sequences this high could stall a server before 2.11.12 or 2.12.4, if it encrypts its storage", ErrNoRestore)
	}
	return blocks, nil
}
