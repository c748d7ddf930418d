// Package queue holds the rules for reading a stream through its durable consumer, where an acknowledgement destroys a message.
//
// A message is acknowledged only if it is known to be stored at the target, or was passed over on purpose.
// No message is passed in silence, even if another process reads the same consumer.
package queue

import (
	"context"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// A reader knows that it has missed nothing because deliveries are numbered. But another process's
// reset starts the numbers again, and they may then happen to line up with this reader's. Messages
// that went to the other process would look like a gap in the stream's sequences, which a filter also makes.
//
// For the numbers to line up, the other process must have been given as many new messages as this reader
// had acknowledged by the time of the reset. So a smaller gap hides nothing, and only larger ones are looked into.
// The reset may have come right after the delivery before the gap, so no later acknowledgement counts.

// Gap is the stream's sequences from First to Last, none of which was delivered.
type Gap struct{ First, Last uint64 }

// Deliveries follows what one reader is given.
type Deliveries struct {
	// Last is the stream sequence that has been read up to.
	Last uint64
	// acked is how many acknowledgements the server had before it made the last delivery.
	acked uint64
	// later, unless it is zero, holds for the deliveries above its sequence.
	later struct{ acked, seq uint64 }
}

// Acked notes that the server had count of this reader's acknowledgements before it delivered anything above seq.
func (d *Deliveries) Acked(count, seq uint64) {
	if d.later.acked == 0 {
		d.later.acked, d.later.seq = count, seq
	}
}

// Doubts takes the next messages, and gives the gaps that may hide one.
func (d *Deliveries) Doubts(msgs []connector.Message) (gaps []Gap) {
	for i := range msgs {
		m := &msgs[i]
		gap := Gap{d.Last + 1, m.Position.Seq - 1}
		if m.Kind == connector.Marker {
			gap.Last++
		}
		if m.Position.Seq > d.Last && gap.Last >= gap.First && gap.Last-gap.First+1 >= d.acked {
			gaps = append(gaps, gap)
		}
		d.Last = max(d.Last, m.Position.Seq)
		if m.Kind != connector.Marker && d.later.acked > 0 && m.Position.Seq > d.later.seq {
			d.acked, d.later.acked = d.later.acked, 0
		}
	}
	return gaps
}

// Check fails if the gap holds a message that filter selects.
func (g Gap) Check(ctx context.Context, source connector.Log, filter string) error {
	m, err := source.Next(ctx, filter, g.First)
	if m != nil && m.Position.Seq <= g.Last {
		return fmt.Errorf("%w: it was given source sequence %d", connector.ErrRival, m.Position.Seq)
	}
	return err
}

// IsSchedule reports whether m makes its stream publish a message later. Acknowledging it would cancel that.
func IsSchedule(stream *js.StreamInfo, m *connector.Message) bool {
	cfg := &stream.Config
	if cfg.Retention == js.LimitsPolicy || header.Get(m.RawHeader, "Nats-Schedule") == "" {
		return false
	}
	// Schedules may have been allowed since. The header is inert on a server before 2.12, and in what comes from another stream.
	return cfg.AllowMsgSchedules || jsapi.Level(stream) >= jsapi.LevelPrechecks && cfg.Mirror == nil && len(cfg.Sources) == 0
}

// Stored tells which of the messages that a queue still holds are on the target already.
// To be below the flow's position is not enough: an earlier reader, or an earlier filter, may have passed a message over.
type Stored struct {
	// Start is the target's word on where the flow stands. Its zero value knows of no copy.
	Start connector.Start
	// Trusted is a sequence up to which no proof is needed.
	Trusted uint64

	holds func(*connector.Message) bool
}

// Has reports whether m is known to be on the target. Messages must come in order.
func (s *Stored) Has(ctx context.Context, m *connector.Message) (_ bool, err error) {
	switch seq := m.Position.Seq; {
	case seq <= s.Trusted:
		return true, nil
	case seq > s.Start.After.Whole() || s.Start.Holds == nil:
		return false, nil
	case s.holds == nil:
		if s.holds, err = s.Start.Holds(ctx, seq); err != nil {
			return false, fmt.Errorf("target: %w", err)
		}
	}
	return s.holds(m), nil
}
