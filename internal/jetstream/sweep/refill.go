package sweep

import (
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Refill makes it safe to fill a purged bucket again over what has been written to it since.
// A key or a name that the target has is newer than any that the refill brings, and chunks that are stored twice spoil their object.
type Refill struct {
	mapping subjects.Mapping
	through uint64
	kept    map[string]uint64
}

// PrepareRefill gives nil unless a refill is under way. It purges the chunks of an object that the purge cut in two.
func PrepareRefill(ctx context.Context, b Buckets, c checkpoint.Checkpoint) (*Refill, error) {
	refill, target := c.Confirmed.Refill, b.Flow.Target
	if c.Floor >= refill.Through {
		return nil, nil
	}
	r := &Refill{mapping: b.Flow.Mapping, through: refill.Through, kept: map[string]uint64{}}
	since := connector.Range{From: target.Info.State.FirstSeq, HeadersOnly: true}
	err := target.Scan(ctx, since, refill.Kept, func(m *connector.Message) error {
		r.kept[m.Subject]++
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("reading what stream %s has had since its purge: %w", target.Name(), err)
	}
	for subject, count := range r.kept {
		if !b.isChunk(subject) {
			continue
		}
		var originals uint64
		err := b.Flow.Source.Scan(ctx, connector.Range{Filter: b.back(subject), HeadersOnly: true}, refill.Through, func(*connector.Message) error {
			originals++
			return nil
		})
		if err == nil && count < originals {
			delete(r.kept, subject)
			err = b.Purge(ctx, subject, refill.Kept)
		}
		if err != nil {
			return nil, fmt.Errorf("comparing the chunks on %s: %w", subject, err)
		}
	}
	return r, nil
}

// Keeps reports whether the target has, in place of a source message, something that is to stay.
func (r *Refill) Keeps(m *connector.Message) bool {
	return m.Position.Seq <= r.through && r.kept[r.mapping.Apply(m.Subject)] > 0
}
