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
		holding.Go(func() { f.hold(ctx, sourceEnd, f.config.Source(), delay) })
	}
	if f.target == nil {
		holding.Go(func() { f.hold(ctx, targetEnd, f.config.Target(), delay) })
	}
	return func() { cancel(); holding.Wait() }
}

// hold also tells the status of an end that it cannot connect to, since a takeover would fail there.
func (f *flow) hold(ctx context.Context, e end, endpoint config.Endpoint, delay time.Duration) {
	defer f.health.probed(e, nil)
	for attempt := 0; backoff.Sleep(ctx, delay) == nil; attempt++ {
		conn, err := f.conns.Get(ctx, endpoint)
		if ctx.Err() == nil {
			f.health.probed(e, err)
		}
		if err == nil {
			select {
			case <-conn.Lost():
			case <-ctx.Done():
			}
			conn.Release()
			attempt = 0
		}
		// Soon, so that the status does not tell of a fault that is over. The pool spaces out refused logins.
		delay = time.Second + whileHeld.Delay(attempt)
	}
}
