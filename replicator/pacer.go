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
	if wait := time.Until(p.paidUntil); wait > 0 {
		h.excuse(p.paidUntil)
		if err := backoff.Sleep(ctx, max(wait, burst/10)); err != nil {
			return 0, err
		}
	}
	now := time.Now()
	if earliest := now.Add(-burst); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
	n := 0
	for ; n < len(msgs) && !p.paidUntil.After(now); n++ {
		var seconds float64
		if p.limit.Messages > 0 {
			seconds = 1 / p.limit.Messages
		}
		if p.limit.Bytes > 0 {
			seconds = max(seconds, float64(len(msgs[n].Data))/float64(p.limit.Bytes))
		}
		p.paidUntil = p.paidUntil.Add(time.Duration(seconds * float64(time.Second)))
	}
	return n, nil
}
