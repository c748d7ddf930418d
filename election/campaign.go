package election

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// A process stays out of the way of a key that its work gave up, for longer each time in a row.
const (
	firstRest   = 15 * time.Second
	longestRest = 4 * time.Minute
)

var errMoving = errors.New("the key is moving to a node with fewer")

// campaign is one call of Lead.
type campaign struct {
	ctx     context.Context
	key     string
	digest  digest
	entry   *entry
	metrics keyMetrics
	won     chan *tenure
	left    chan struct{}

	// term is in each of its writes, and changes when work has to stop. So only
	// a write made since then, which no rival's came before, starts work again.
	term      uint64
	tenure    *tenure       // from winning until work has returned
	successor string        // the process that the key is moving to
	resting   time.Time     // until when it is not asking for the key
	rest      time.Duration // how long the last rest was
	yielded   bool          // nobody has held the key since its work gave it up
	vacant    time.Time     // since when the key could have been taken
	round     time.Time     // when it last renewed, or counted a round as a candidate
}

// tenure is one call of work.
type tenure struct {
	began time.Time
	work  context.Context
	stop  context.CancelCauseFunc // asks work to drain
	held  context.Context
	lose  context.CancelCauseFunc // tells it to stop at once
}

type tenureKey struct{}

// punctual is a context of work. Its Err reads the clock, because in a process that
// wakes from a freeze, work may run before the timer that ends the lease.
type punctual struct {
	context.Context
	tenure *tenure
	until  *atomic.Pointer[time.Time]
}

func (p punctual) Err() error {
	if !time.Now().Before(*p.until.Load()) {
		p.tenure.lose(ErrLost)
		p.tenure.stop(ErrLost)
	}
	return p.Context.Err()
}

// asking reports whether other processes should count on this one to take the key.
func (c *campaign) asking(now time.Time) bool { return c.ctx.Err() == nil && now.After(c.resting) }

// working reports whether work is running, or draining, under a key that is still held.
func (c *campaign) working() bool { return c.tenure != nil && c.tenure.held.Err() == nil }

// enter starts a campaign once no other has the key. It returns nil if ctx ends first.
func (e *Elector) enter(ctx context.Context, key string) *campaign {
	for ctx.Err() == nil {
		e.mu.Lock()
		other := e.campaigns[key]
		if other == nil {
			c := &campaign{
				ctx: ctx, key: key, digest: digestOf(key), entry: e.view.entry(key),
				metrics: e.metrics.bind(key, e.opts.Host, e.opts.Site),
				won:     make(chan *tenure, 1), left: make(chan struct{}),
			}
			e.newTerm(c)
			e.campaigns[key], e.ordered = c, nil
			e.mu.Unlock()
			e.changed.Raise()
			return c
		}
		e.mu.Unlock()
		if other.ctx.Err() == nil {
			e.log.Warn("two things in this process want one election key; the second waits", "key", key)
		}
		select {
		case <-other.left:
		case <-ctx.Done():
		}
	}
	return nil
}

// leave ends a campaign. Run then releases the key.
func (e *Elector) leave(c *campaign) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if c.tenure != nil { // won as ctx ended, and never started
		c.tenure.lose(nil)
	}
	delete(e.campaigns, c.key)
	e.ordered = nil
	c.metrics.remove()
	close(c.left)
	e.changed.Raise()
}

func (e *Elector) newTerm(c *campaign) {
	e.terms++
	c.term = e.terms
}

// begin has Lead call work.
func (e *Elector) begin(c *campaign, now time.Time) {
	t := &tenure{began: now}
	t.held, t.lose = context.WithCancelCause(e.presence.held)
	work, stop := context.WithCancelCause(context.WithValue(c.ctx, tenureKey{}, punctual{t.held, t, e.presence.until}))
	t.work, t.stop = punctual{work, t, e.presence.until}, stop
	context.AfterFunc(t.held, func() { t.stop(context.Cause(t.held)) })
	c.tenure, c.successor, c.yielded = t, "", false
	// Keys that are won together would be renewed together, and the lease's beat would wait behind them all.
	c.round = now.Add(-rand.N(e.presence.renewalInterval(len(e.campaigns))))
	c.metrics.leader.Set(1)
	e.log.Info("won the election", "key", c.key)
	c.won <- t
}

// depose stops the campaign's work at once.
func (e *Elector) depose(c *campaign, why string) {
	e.log.Warn("lost the election", "key", c.key, "reason", why)
	c.tenure.lose(ErrLost)
	c.metrics.leader.Set(0)
}

// dropLease stops all work at once.
func (e *Elector) dropLease() {
	e.presence.drop()
	for _, c := range e.campaigns {
		e.newTerm(c)
		c.metrics.leader.Set(0)
	}
}

// finish notes that work has returned.
func (e *Elector) finish(c *campaign, t *tenure) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	if now.Sub(t.began) > longestRest {
		c.rest = 0
	}
	c.yielded = t.work.Err() == nil && t.held.Err() == nil
	if c.yielded {
		c.rest = min(max(2*c.rest, firstRest), longestRest)
		c.resting = now.Add(c.rest)
	}
	if t.held.Err() != nil {
		c.successor = ""
	}
	t.lose(nil)
	c.tenure = nil
	e.newTerm(c)
	c.metrics.leader.Set(0)
	e.changed.Raise()
}

// inOrder returns the campaigns in the order in which every process considers keys.
func (e *Elector) inOrder() []*campaign {
	if e.ordered == nil {
		e.ordered = slices.SortedFunc(maps.Values(e.campaigns), func(a, b *campaign) int { return cmp.Compare(a.key, b.key) })
	}
	return e.ordered
}
