package migrate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/streamreplicator/sr/connector"
)

// witness checks the reader that the verifier shares with the copier. If that damaged or dropped
// a message, both would see the same. So the server is asked for some messages again by message get,
// which has a format and a decoder of its own, and for how many it holds.
type witness struct {
	read uint64
	// samples holds the first message of each shape.
	samples map[shape]sample
	// sampleBytes is the size of those messages together.
	sampleBytes int64
}

// shape is the order of magnitude of a message's header and body.
type shape struct{ header, body int }

type sample struct {
	seq    uint64
	digest [sha256.Size]byte
}

func digestOf(m *connector.Message) [sha256.Size]byte {
	return contentOf(fmt.Sprintf("%s %q", m.Subject, m.RawHeader), m.Data)
}

// see notes a message that the reader gave.
func (w *witness) see(m *connector.Message) {
	w.read++
	if w.samples == nil {
		w.samples = map[shape]sample{}
	}
	s := shape{(bits.Len(uint(len(m.RawHeader))) + 1) / 2, (bits.Len(uint(len(m.Data))) + 1) / 2}
	if _, seen := w.samples[s]; !seen {
		w.samples[s] = sample{m.Position.Seq, digestOf(m)}
		w.sampleBytes += int64(len(m.RawHeader) + len(m.Data))
	}
}

// checkSamples fails if a message that is still there is not as it was read.
func (w *witness) checkSamples(ctx context.Context, e *end) error {
	const width = 8 // of the largest messages, too
	samples := slices.Collect(maps.Values(w.samples))
	return each(width, len(samples), func(i int) error {
		m, err := e.Get(ctx, samples[i].seq)
		if m != nil && digestOf(m) != samples[i].digest {
			return fmt.Errorf("two ways of reading sequence %d of stream %s disagree, so nothing is proved", samples[i].seq, e.Name)
		}
		return err
	})
}

// checkCount fails if the stream, as it was last asked about, has more messages from first to last than were read.
func (w *witness) checkCount(e *end, first, last uint64) error {
	state := &e.info.State
	outside := first - min(first, max(state.FirstSeq, 1)) + state.LastSeq - min(state.LastSeq, last)
	if state.Msgs > w.read+outside {
		return fmt.Errorf("stream %s has at least %d messages up to sequence %d, and only %d were read, so nothing is proved", e.Name, state.Msgs-outside, last, w.read)
	}
	return nil
}
