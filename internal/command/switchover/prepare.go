package switchover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// maxRounds is how often a replica is shut before the promotion gives up. A flow takes it back only if it starts at that very moment.
const maxRounds = 5

// prepare does all that can still be undone.
func (p *Promotion) prepare(ctx context.Context) error {
	if p.beforeShut != nil {
		p.beforeShut()
	}
	if err := p.shutOutFlows(ctx); err != nil {
		return err
	}
	forEach(p.job, "streams' consumers placed", p.followed(), func(c *candidate) {
		warnings, err := c.steps.FinishConsumers(ctx, c.caughtUp)
		c.warn(warnings...)
		c.fail(err)
	})
	if err := backoff.Sleep(ctx, time.Until(p.settledAt())); err != nil {
		return err
	}
	return p.checkStill(ctx)
}

// shutOutFlows takes the replicas from their flows and catches them up. It returns when no flow can change them any more.
func (p *Promotion) shutOutFlows(ctx context.Context) error {
	open := p.pending()
	for round := 0; len(open) > 0 && round < maxRounds; round++ {
		forEach(p.job, "flows shut out", open, func(c *candidate) { c.fail(c.shut(ctx)) })
		fencedAt := time.Now().Add(replica.FenceTime)
		shut := only(open, func(c *candidate) bool { return c.Error == "" })
		forEach(p.job, "replicas made ready", shut, func(c *candidate) { c.fail(p.catchUp(ctx, c)) })
		if err := backoff.Sleep(ctx, time.Until(fencedAt)); err != nil {
			return err
		}
		inParallel(open, func(c *candidate) { c.checkShut(ctx) })
		open = only(open, func(c *candidate) bool { return c.isTakenBack })
	}
	for _, c := range open {
		c.fail(fmt.Errorf("a flow has taken the replica back %d times; stop the flow, and run the command again", maxRounds))
	}
	return nil
}

// checkShut finds out whether a flow has taken the replica back. That would explain any error since it was shut.
func (c *candidate) checkShut(ctx context.Context) {
	var err error
	c.isTakenBack, err = c.steps.WasTakenBack(ctx)
	c.fail(err)
	if c.isTakenBack {
		c.isShut, c.Error = false, ""
	}
}

func (c *candidate) shut(ctx context.Context) error {
	if !c.isWhole() && c.Action == Refill {
		return nil
	}
	var origin *jsapi.Described
	if c.hasSource() {
		origin = c.baseline.info
	}
	c.isShut = true
	return c.steps.Shut(ctx, origin)
}

func (p *Promotion) catchUp(ctx context.Context, c *candidate) error {
	switch {
	case c.Action == Refill:
		return nil
	case !c.hasSource():
		if err := c.steps.PurgeFillers(ctx); err != nil {
			return err
		}
		return p.awaitPeers(ctx, c)
	}

	v, err := c.steps.CatchUp(ctx, c.baseline.info.State.LastSeq)
	if err != nil {
		return err
	}
	c.caughtUp = v
	if c.flow.KeepsDeleted() {
		err = p.allowDrops(c, v)
	} else if replica.WouldDrop(v, false) != "" { // a fill stores the source's very bytes, which fit
		c.Action = Refill
		return nil
	}
	if err == nil && p.verify != nil {
		err = p.verify(ctx, c)
	}
	if err != nil {
		return err
	}
	return p.awaitPeers(ctx, c)
}

func (p *Promotion) awaitPeers(ctx context.Context, c *candidate) error {
	err := c.steps.AwaitPeers(ctx)
	behind, isBehind := errors.AsType[*replica.BehindError](err)
	switch {
	case !isBehind:
		return err
	case !p.force:
		return fmt.Errorf("%w; bring that server back, or give --force to go on without it", err)
	}
	c.warn(fmt.Sprintf("%v, so that copy is given up; raise the stream's number of replicas once the server is back", err))
	return c.steps.LeaveBehind(ctx, behind)
}
