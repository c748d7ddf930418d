package driver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// A bare copy can be known only by its content, which another writer's message may share. So its
// sequence is saved before it is sent, and content is compared only for a copy that may have been sent.

// announce saves m's sequence if its copy is bare.
func (f *Fence) announce(ctx context.Context, m *connector.Message, bare bool) error {
	if !bare {
		f.allInDoubt = false
	}
	seq := m.Position.Seq
	if !bare || f.announced == seq || !f.Flow.Source.Durable {
		return nil
	}
	saved, err := f.notOvertaken(ctx, m)
	if err != nil {
		return err
	}
	if saved.Confirmed.Bare == seq {
		f.inDoubt = seq
	}
	f.Source.Amend(func(c *checkpoint.Checkpoint) { c.Confirmed.Bare = seq })
	if err := f.Source.Save(ctx); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	f.announced = seq
	return nil
}

// mayBeStored reports whether an earlier attempt may have sent m's bare copy.
func (f *Fence) mayBeStored(m *connector.Message) bool {
	return f.allInDoubt || f.inDoubt == m.Position.Seq
}

// errFound ends a scan.
var errFound = errors.New("found")

// findBare gives the sequence of m's bare copy, if that is at or below upTo, or else 0.
func (f *Fence) findBare(ctx context.Context, m *connector.Message, upTo uint64) (seq uint64, err error) {
	if !f.mayBeStored(m) {
		return 0, nil
	}
	hops := func(m *connector.Message) [][]byte {
		return slices.Collect(header.Values(m.RawHeader, provenance.SourceHeader))
	}
	body := f.body.Translate(m.Subject, m.Data)
	since := connector.Range{Filter: m.Subject, From: f.Source.Checkpoint().Confirmed.After + 1}
	err = f.Flow.Target.Scan(ctx, since, upTo, func(held *connector.Message) error {
		if !bytes.Equal(held.Data, body) || !slices.EqualFunc(hops(held), hops(m), bytes.Equal) {
			return nil
		}
		seq = held.Position.Seq
		return errFound
	})
	if seq > 0 {
		return seq, nil
	}
	if err == nil && f.allInDoubt { // nothing after it was sent, but its own copy may still be on the way
		f.inDoubt, f.allInDoubt = m.Position.Seq, false
	}
	return 0, err
}
