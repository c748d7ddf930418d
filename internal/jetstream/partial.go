package jetstream

import (
	"cmp"
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// partialCopies holds, by name, the newest copy of each one-off with a filter or a mapping.
// A flow that selects more cannot go on from one: the rest would be skipped, or stored out of
// order. Starting from the beginning would repeat its messages, so the flow is refused.
// It is nil, and sees nothing, except while a flow's first start searches the target.
type partialCopies map[string]found

func (p partialCopies) see(m *connector.Message, stream string) {
	if p == nil || !provenance.ByOneOff(m.Header) {
		return
	}
	if hop, ok := provenance.LastHop(m.Header, stream); ok && m.Position.Seq > p[hop.Name].seq {
		p[hop.Name] = found{Stamp: hop.Stamp, seq: m.Position.Seq, subject: m.Subject}
	}
}

// findLastAtStart is [resumption.findLast], and refuses a first start that would repeat a one-off's copies.
func (s *resumption) findLastAtStart(ctx context.Context, after uint64) error {
	seen := partialCopies{}
	if s.mark.Guessed && !s.opts.Transient && !s.opts.Remapped { // a one-off has made a check of its own
		s.partial = seen
	}
	err := s.findLast(ctx, after)
	if s.partial = nil; err != nil || s.last != nil {
		return err
	}
	for _, c := range seen {
		if c.StreamID != s.from.id || c.Seq < s.mark.First {
			continue
		}
		m, err := s.from.stream.Get(ctx, c.Seq)
		if err != nil {
			return fmt.Errorf("source: %w", err)
		}
		if m != nil && subjects.Match(cmp.Or(s.env.Flow.FilterSubject, ">"), m.Subject) && s.mapping.Apply(m.Subject) == c.subject {
			return fmt.Errorf("%w: stream %s has copies by sr copy --filter, such as source sequence %d on %s, which this flow would repeat; "+
				"purge those from it, or give the flow the same filter", connector.ErrFatal, s.stream.Name, c.Seq, c.subject)
		}
	}
	return nil
}
