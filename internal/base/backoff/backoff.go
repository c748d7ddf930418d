// Package backoff spaces out retries, so that many clients of one failed
// server neither hammer it nor return all at once.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy doubles the wait from Initial up to Max.
type Policy struct{ Initial, Max time.Duration }

// Delay is the wait after the given failure, counted from 0. Jitter takes up to a quarter off.
func (p Policy) Delay(attempt int) time.Duration {
	delay := p.Max
	attempt = max(attempt, 0)
	if p.Initial <= p.Max>>attempt {
		delay = p.Initial << attempt
	}
	return delay - rand.N(max(delay/4, 1))
}

// Sleep waits for d, or returns ctx's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
