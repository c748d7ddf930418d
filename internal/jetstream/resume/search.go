package resume

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
)

// search looks for the newest of some copies.
type search struct {
	filter string
	// The copy is above after. Nothing above upTo is scanned, but the very last message
	// always counts: on a busy key, it may have replaced every copy up to there.
	after, upTo uint64
	stretch     uint64
	// likely passes over copies that are not wanted. certain, unless it is nil, has the last
	// word. It is asked only about the newest of each source in a stretch.
	likely, certain func(*provenance.Copy) (bool, error)
}

func (f *Flow) find(ctx context.Context, s search) (found *provenance.Copy, err error) {
	if s.upTo <= s.after {
		return nil, nil
	}
	newest := map[string]*provenance.Copy{}
	visit := func(m *connector.Message) error {
		c := f.Names.CopyOf(m)
		if c == nil && f.Foreign != nil {
			return f.Foreign(m)
		}
		if c == nil || c.TargetSeq <= s.after {
			return nil
		}
		likely, err := s.likely(c)
		if likely {
			newest[c.SourceID] = c
		}
		return err
	}
	choose := func() (bool, error) {
		defer clear(newest)
		newestFirst := func(a, b *provenance.Copy) int { return cmp.Compare(b.TargetSeq, a.TargetSeq) }
		for _, c := range slices.SortedFunc(maps.Values(newest), newestFirst) {
			if s.certain != nil {
				if certain, err := s.certain(c); err != nil {
					return false, err
				} else if !certain {
					continue
				}
			}
			found = c
			return true, nil
		}
		return false, nil
	}

	last, err := f.Target.Last(ctx, s.filter)
	if last != nil {
		err = visit(last)
	}
	if last != nil && err == nil {
		err = streamlog.Backwards{
			Filter: s.filter, Low: max(s.after+1, f.Target.Info.State.FirstSeq), High: min(s.upTo, last.Position.Seq-1),
			Stretch: s.stretch, Visit: visit, Enough: choose,
		}.Run(ctx, f.Target.Scan)
	}
	if err != nil {
		return nil, fmt.Errorf("searching stream %s for the last copy: %w", f.Target.Name(), err)
	}
	return found, nil
}

func (f *Flow) isFromSource(c *provenance.Copy) (bool, error) { return c.SourceID == f.Source.ID, nil }

// Newest finds the flow's newest copy above after.
func (f *Flow) Newest(ctx context.Context, after uint64) (*provenance.Copy, error) {
	return f.find(ctx, search{filter: f.Cover, after: after, upTo: 1 << 62, stretch: streamlog.ShortStretch, likely: f.isFromSource})
}

// Competing finds a copy above after, and up to upTo, whose batch is not among those that mine knows.
// All copies of what follows confirmed in the source must be above after.
func (f *Flow) Competing(ctx context.Context, confirmed checkpoint.Confirmation, after, upTo uint64, mine func(batch string) bool) (*provenance.Copy, error) {
	upTo, err := f.narrow(ctx, confirmed, after, upTo)
	if err != nil {
		return nil, err
	}
	competes := func(c *provenance.Copy) (bool, error) { return c.SourceID == f.Source.ID && !mine(c.BatchID), nil }
	return f.find(ctx, search{filter: f.Cover, after: after, upTo: upTo, stretch: streamlog.LongestStretch, likely: competes})
}
