package replica

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Lease is how long a process may act on having seen that a replica is its own. The server fences publishes,
// but not updates or removals. So a promotion shuts the flows out, and then waits for longer than this.
const Lease = time.Second

// Configurable is the calls that a claim makes on a stream.
type Configurable interface {
	Inspect(ctx context.Context) (*jsapi.Described, error)
	Configure(ctx context.Context, cfg jsapi.RawConfig) (*jsapi.Described, error)
}

// Claim is one attempt's sole right to write a replica. The stream listens on a subject with the
// claim's epoch in it, so whatever an earlier writer still has on the way reaches nothing.
// No epoch is used twice: a change of settings needs a new claim.
type Claim struct {
	Stream Configurable
	Epoch  string
	Now    func() time.Time
	// Found, unless it is nil, is the stream as it was at FoundAt. While that is fresh, it spares Take a round trip.
	Found   *jsapi.Described
	FoundAt time.Time

	// taken is the stream as Take left it.
	taken *jsapi.Described

	mu sync.Mutex
	// seenAt is when the stream was last known to listen in the epoch.
	seenAt time.Time
}

// Take gives the stream the configuration that decide makes of its present one. That must listen in the claim's epoch.
func (c *Claim) Take(ctx context.Context, decide func(*jsapi.Described) (jsapi.RawConfig, error)) (*jsapi.Described, error) {
	var err error
	now := c.Found
	if now == nil || c.Now().Sub(c.FoundAt) >= Lease {
		if now, _, err = c.inspectFreshly(ctx); err != nil {
			return nil, err
		}
	}
	cfg, err := decide(now)
	if err != nil {
		return nil, err
	}
	c.taken, err = c.Stream.Configure(ctx, cfg)
	return c.taken, err
}

// inspectFreshly asks again if the answer is stale, as it is after the process was frozen.
// If the second is slow too, the link is the cause, and it counts from its arrival.
func (c *Claim) inspectFreshly(ctx context.Context) (info *jsapi.Described, asOf time.Time, err error) {
	for range 2 {
		asOf = c.Now()
		if info, err = c.Stream.Inspect(ctx); err != nil || c.Now().Sub(asOf) < Lease {
			return info, asOf, err
		}
	}
	return info, c.Now(), nil
}

// Inspect describes the stream, and fails if the claim has been lost.
func (c *Claim) Inspect(ctx context.Context) (*jsapi.Described, error) {
	info, asOf, err := c.inspectFreshly(ctx)
	if err != nil {
		return nil, err
	}
	if !listensIn(&info.Config, c.Epoch) {
		return nil, fmt.Errorf("%w, or is promoting it: stream %s has another writer", connector.ErrRival, info.Config.Name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seenAt = asOf
	return info, nil
}

// Confirm is called just before each change that is not a publish. It fails if the claim has been lost.
func (c *Claim) Confirm(ctx context.Context) error {
	c.mu.Lock()
	isFresh := c.Now().Sub(c.seenAt) < Lease
	c.mu.Unlock()
	if isFresh {
		return nil
	}
	_, err := c.Inspect(ctx)
	return err
}

// Settle waits until the stream has stored whatever it took from earlier writers, and describes it. link is from [Claim.Link].
func (c *Claim) Settle(ctx context.Context, link driver.Link, timeout time.Duration) (*jsapi.Described, error) {
	if c.taken.Config.AllowMsgCounter { // it has had no writer, and takes no precondition
		return c.taken, nil
	}
	for giveUpAt := c.Now().Add(timeout); ; {
		taken, err := driver.Settle(ctx, link, GapSubject, timeout)
		if err != nil {
			return nil, err
		}
		if c.taken.State.LastSeq == taken { // the answer came in the claim's epoch, so the claim holds
			return c.taken, nil
		}
		info, err := c.Inspect(ctx)
		if err != nil || info.State.LastSeq == taken {
			return info, err
		}
		if c.Now().After(giveUpAt) {
			return nil, fmt.Errorf("it has taken messages up to sequence %d, and stored them up to %d", taken, info.State.LastSeq)
		}
	}
}

// Link publishes to the stream of that name in the claim's epoch.
func (c *Claim) Link(link driver.Link, stream string) driver.Link {
	return &privateLink{Link: link, prefix: prefixOf(stream, c.Epoch)}
}

// privateLink puts a prefix before each subject, which the stream's transform takes off again.
type privateLink struct {
	driver.Link
	prefix string
}

func (l *privateLink) Publish(subject string, ref ingest.Ref, header, body []byte) {
	l.Link.Publish(l.prefix+subject, ref, header, body)
}

func (l *privateLink) Wait(ctx context.Context, deadline time.Time) ([]ingest.Event, error) {
	events, err := l.Link.Wait(ctx, deadline)
	for i, event := range events {
		if fault, ok := event.(ingest.Fault); ok {
			fault.Subject = strings.TrimPrefix(fault.Subject, l.prefix)
			events[i] = fault
		}
	}
	return events, err
}
