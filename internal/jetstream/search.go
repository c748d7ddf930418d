package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// A search looks at the last few sequences, then at eight times as many before those, and so on.
// One that expects to find nothing has to read everything, and starts with the largest window.
const (
	firstWindow = 512
	maxWindow   = 1 << 20
)

// found is a message of the target that was copied under this flow's names.
type found struct {
	provenance.Stamp
	// seq and subject are the target's.
	seq     uint64
	subject string
}

func (w *writer) stamped(m *connector.Message) *found {
	if m == nil {
		return nil
	}
	stamp, ok := w.flow.Stamp(m.Header)
	if !ok {
		return nil
	}
	return &found{Stamp: stamp, seq: m.Position.Seq, subject: m.Subject}
}

// ours is m, if it is a copy by this flow from the source as it is now.
func (w *writer) ours(m *connector.Message) *found {
	if c := w.stamped(m); c != nil && c.StreamID == w.origin.Identity {
		return c
	}
	return nil
}

// takenOver ends a one-off copy when a flow has begun to copy the same subjects.
// That flow goes on from the one-off's copies, but may select fewer messages, so the reverse is not safe.
func (w *writer) takenOver(m *connector.Message) error {
	if !w.oneOff || m.Position.Seq <= w.began.upTo || w.stamped(m) != nil {
		return nil
	}
	if hop, ok := provenance.LastHop(m.Header, w.env.Flow.Stream); ok && hop.StreamID == w.origin.Identity {
		return fmt.Errorf("%w: flow %s/%s has taken over this copy", connector.ErrFatal, hop.Site, hop.Name)
	}
	return nil
}

func (w *writer) newestCopy(ctx context.Context, after uint64) (*found, error) {
	return w.search(ctx, w.cover, after, beyond, firstWindow, func(c *found) bool { return c.StreamID == w.origin.Identity }, nil)
}

// search finds the newest copy on the subjects of cover, above after and up to
// upTo, that is likely. If verify is given, that has the last word; it is asked
// only about each source's newest copy in a window.
func (w *writer) search(ctx context.Context, cover string, after, upTo, window uint64, likely func(*found) bool, verify func(*found) (bool, error)) (*found, error) {
	if upTo <= after {
		return nil, nil
	}
	newest := map[string]*found{}
	visit := func(m *connector.Message) error {
		if c := w.stamped(m); c != nil && c.seq > after && c.seq <= upTo && likely(c) {
			newest[c.StreamID] = c
		}
		w.partial.see(m, w.env.Flow.Stream)
		return w.takenOver(m)
	}
	last, err := w.stream.Last(ctx, cover)
	if err != nil {
		return nil, fmt.Errorf("reading stream %s: %w", w.stream.Name, err)
	} else if last == nil {
		return nil, nil
	}
	if err := visit(last); err != nil {
		return nil, err
	}
	high := min(upTo, last.Position.Seq-1)
	low := max(after+1, w.info.State.FirstSeq)

	for ; ; window = min(8*window, maxWindow) {
		for _, c := range slices.SortedFunc(maps.Values(newest), func(a, b *found) int { return cmp.Compare(b.seq, a.seq) }) {
			if verify == nil {
				return c, nil
			}
			if ok, err := verify(c); ok || err != nil {
				return c, err
			}
		}
		if clear(newest); high < low {
			return nil, nil
		}
		from := high + 1 - min(window, high+1-low)
		part := streamread.Range{Filter: cover, From: from, HeadersOnly: true}
		if err := streamread.Scan(ctx, w.stream, w.info.Config.Retention, part, high, visit); err != nil {
			return nil, fmt.Errorf("searching stream %s for the last copy: %w", w.stream.Name, err)
		}
		high = from - 1
	}
}

// mayBeBare reports whether m, a message of either end, may have had no room for the marks since known was written.
func (w *writer) mayBeBare(m *connector.Message, known anchor) bool {
	limit, room := min(w.encoder.limit, cmp.Or(known.Limit, w.encoder.limit)), w.flow.Room()
	return streamread.Size(m)+room > limit || provenance.WireSize(m.Header)+room > maxHeaderSize
}

// recognise confirms the oldest pending message if its bare copy, out, is on the
// target after the last known copy. It has no mark, so it is known by its content.
func (w *writer) recognise(ctx context.Context, out *nats.Msg) (bool, error) {
	hops := out.Header[provenance.SourceHeader]
	for seq := w.anchor.After + 1; ; {
		m, err := w.stream.Next(ctx, out.Subject, seq)
		if m == nil {
			return false, err
		}
		if bytes.Equal(m.Data, out.Data) && slices.Equal(m.Header[provenance.SourceHeader], hops) {
			w.confirm(stored{count: 1, seq: m.Position.Seq, bare: true})
			return true, nil
		}
		seq = m.Position.Seq + 1
	}
}
