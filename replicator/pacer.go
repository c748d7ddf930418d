package replicator

import (
	"context"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

// burst is how much unused rate a flow may make up for.
const burst = 50 * time.Millisecond

// pacer keeps a flow to its rate_limit. A message is paid for after it has
// gone, so one that is larger than a second's bytes still goes.
type pacer struct {
	limit config.RateLimit
	// paidUntil is when the messages so far will have been paid for.
	paidUntil time.Time
}

// take waits until the first of msgs may go, and says how many may.
func (p *pacer) take(ctx context.Context, msgs []*connector.Message, h *health) (int, error) {
	if p.limit == (config.RateLimit{}) {
		return len(msgs), nil
	}
	if err := p.wait(ctx, h); err != nil {
		return 0, err
	}
	n := 0
	for now := time.Now(); n < len(msgs) && !p.paidUntil.After(now); n++ {
		p.owe(1, len(msgs[n].Data))
	}
	return n, nil
}

// wait returns once all that has gone is paid for.
func (p *pacer) wait(ctx context.Context, h *health) error {
	if wait := time.Until(p.paidUntil); wait > 0 {
		h.excuse(p.paidUntil)
		if err := backoff.Sleep(ctx, max(wait, burst/10)); err != nil {
			return err
		}
	}
	if earliest := time.Now().Add(-burst); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
	return nil
}

func (p *pacer) owe(messages, bytes int) {
	var seconds float64
	if p.limit.Messages > 0 {
		seconds = float64(messages) / p.limit.Messages
	}
	if p.limit.Bytes > 0 {
		seconds = max(seconds, float64(bytes)/float64(p.limit.Bytes))
	}
	p.paidUntil = p.paidUntil.Add(time.Duration(seconds * float64(time.Second)))
}
