package replicator

import (
	"context"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

// coolOff is long enough for the connections of a term to close, and their subscriptions with them.
const coolOff = 10 * time.Second

// keepWarm holds connections to the flow's NATS ends open, from delay on and until
// stop is called, so that a takeover does not wait for the handshakes of a long link.
func (f *flow) keepWarm(ctx context.Context, delay time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var holding sync.WaitGroup
	if f.source == nil {
		holding.Go(func() { f.hold(ctx, f.config.Source(), delay) })
	}
	if f.target == nil {
		holding.Go(func() { f.hold(ctx, f.config.Target(), delay) })
	}
	return func() { cancel(); holding.Wait() }
}

func (f *flow) hold(ctx context.Context, endpoint config.Endpoint, delay time.Duration) {
	for attempt := 0; backoff.Sleep(ctx, delay) == nil; attempt++ {
		if conn, err := f.conns.Get(ctx, endpoint); err == nil {
			select {
			case <-conn.Lost():
			case <-ctx.Done():
			}
			conn.Release()
			attempt = 0
		}
		delay = time.Second + whileDown.Delay(attempt)
	}
}
