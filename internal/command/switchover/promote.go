package switchover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// reopenTimeout bounds the undoing of a promotion that has failed or was interrupted.
	reopenTimeout = 5 * time.Second
	// preparingTime is about how long it takes to shut the flows out and finish the consumers.
	preparingTime = replica.FenceTime + 500*time.Millisecond
)

// Apply carries the plan out. Unless it is forced, it promotes no stream until all are ready,
// since an application cannot be half on each cluster. The error includes [Promotion.Err].
func (p *Promotion) Apply(ctx context.Context) error {
	defer p.reopen(ctx)
	for _, step := range []func(context.Context) error{p.awaitQuiet, p.level, p.prepare, p.complete} {
		if !p.force && slices.ContainsFunc(p.Replicas, func(o *Outcome) bool { return o.Error != "" }) {
			return errors.Join(p.Err(), errors.New("nothing was promoted"))
		}
		err := step(ctx)
		if errors.Is(err, ErrBusy) {
			for _, c := range only(p.candidates, (*candidate).isToBePromoted) {
				c.Error = "" // a source that has moved explains a replica that differs
			}
		}
		if err != nil {
			return errors.Join(p.Err(), err)
		}
	}
	return errors.Join(p.findStranded(ctx), p.Err())
}

// pending are the streams that are still to be promoted.
func (p *Promotion) pending() []*candidate {
	return only(p.candidates, func(c *candidate) bool { return c.Action != Keep && c.Error == "" && !c.Done })
}

// followed are the pending streams that have a source, and are promoted as they are.
func (p *Promotion) followed() []*candidate {
	return only(p.pending(), func(c *candidate) bool { return c.hasSource() && c.Action == Promote })
}

// awaitQuiet refuses a source that is in use before any flow is disturbed. The rest of the wait passes while the replicas are prepared.
func (p *Promotion) awaitQuiet(ctx context.Context) error {
	left, overlap := time.Until(p.settledAt()), min(preparingTime, p.job.settle*2/3)
	switch {
	case left <= overlap:
		return nil
	case left > DefaultSettle:
		busiest := slices.MaxFunc(p.candidates, func(a, b *candidate) int { return a.lastUse.at.Compare(b.lastUse.at) })
		return p.errBusy(busiest, busiest.lastUse.String())
	}
	if err := backoff.Sleep(ctx, left-overlap); err != nil {
		return err
	}
	return p.checkStill(ctx)
}

// checkStill fails with [ErrBusy] if a source has moved since the plan was made.
func (p *Promotion) checkStill(ctx context.Context) error {
	if p.job.settle == 0 {
		return nil
	}
	var busy atomic.Pointer[error]
	watched := only(p.candidates, func(c *candidate) bool { return c.isToBePromoted() && c.hasSource() })
	inParallel(watched, func(c *candidate) {
		changes, err := c.baseline.changes(ctx)
		if err != nil {
			c.fail(fmt.Errorf("source: %w", err))
		}
		if len(changes) > 0 {
			busy.Store(new(p.errBusy(c, "there has just been "+changes[0])))
		}
	})
	if err := busy.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *candidate) isToBePromoted() bool { return c.Action == Promote || c.Action == Refill }

func (c *candidate) hasSource() bool { return c.baseline != nil }

// complete promotes a stream only after those that it mirrors or sources, or it would take from a stream that is about to be replaced.
func (p *Promotion) complete(ctx context.Context) error {
	for waiting := p.pending(); len(waiting) > 0 && ctx.Err() == nil; waiting = p.pending() {
		isWaiting := map[jsapi.Stream]bool{}
		for _, c := range waiting {
			isWaiting[c.target] = true
		}
		ready := only(waiting, func(c *candidate) bool {
			return !slices.ContainsFunc(c.origins(), func(origin jsapi.Stream) bool { return isWaiting[origin] })
		})
		if len(ready) == 0 { // they source each other
			ready = waiting
		}
		forEach(p.job, "streams promoted", ready, func(c *candidate) { c.fail(p.completeOne(ctx, c)) })
	}
	return ctx.Err()
}

// origins are the streams of its own account that it takes messages from.
func (c *candidate) origins() (streams []jsapi.Stream) {
	settings, _ := c.state.Settings.Decode() // assessing has shown that it can be
	if c.hasSource() {
		settings = c.baseline.info.Config
	}
	for _, origin := range append([]*js.StreamSource{settings.Mirror}, settings.Sources...) {
		if origin != nil && origin.External == nil {
			streams = append(streams, jsapi.Stream{Conn: c.target.Conn, Name: origin.Name})
		}
	}
	return streams
}

func (p *Promotion) completeOne(ctx context.Context, c *candidate) (err error) {
	var promoted *jsapi.Described
	if c.Action == Refill {
		var warnings []string
		promoted, warnings, err = c.steps.Refill(ctx)
		c.warn(warnings...)
	} else {
		promoted, err = c.steps.Complete(ctx)
	}
	if err != nil {
		return err
	}
	c.Done, c.isShut = true, false
	c.Messages, c.LastSequence = promoted.State.Msgs, promoted.State.LastSeq
	c.warn(c.steps.Differences(&promoted.Config)...)
	if c.Action == Refill && p.verify != nil {
		return p.verify(ctx, c)
	}
	return nil
}

// findStranded takes a last look at the sources.
func (p *Promotion) findStranded(ctx context.Context) error {
	inParallel(only(p.candidates, func(c *candidate) bool { return c.hasSource() && (c.Done || c.Action == Keep) }), func(c *candidate) {
		changes, err := c.baseline.changes(ctx)
		if err != nil {
			c.fail(fmt.Errorf("it is promoted, but there is no telling whether the source has moved: %w", err))
		}
		c.Stranded = append(c.Stranded, changes...)
	})
	if !slices.ContainsFunc(p.job.config.Streams, func(f config.Flow) bool { return f.Discovers() }) {
		return nil
	}
	pairs, err := p.job.findPairs(ctx, replica.Is)
	if err != nil && !p.force {
		return fmt.Errorf("there is no telling whether the source has new streams: %w", err)
	}
	known := map[jsapi.Stream]bool{}
	for _, c := range p.candidates {
		known[c.target] = true
	}
	for _, pair := range pairs {
		if !known[pair.target] {
			pair.refuse(errors.New("it was made at the source during the promotion; run the command again"))
			p.Replicas = append(p.Replicas, &pair.Outcome)
		}
	}
	return nil
}

// reopen gives the replicas that were not promoted back to their flows.
func (p *Promotion) reopen(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reopenTimeout)
	defer cancel()
	inParallel(only(p.candidates, func(c *candidate) bool { return c.isShut }), func(c *candidate) {
		if err := c.steps.Reopen(ctx); err != nil {
			c.warn(fmt.Sprintf("no flow follows it until this command is run again: %v", err))
		}
	})
}
