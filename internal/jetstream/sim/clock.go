package sim

import (
	"slices"
	"sort"
	"time"
)

// epoch is when every history begins.
var epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// clock is virtual time. What is due at the same moment happens in the order in which it was asked for.
type clock struct {
	now time.Time
	// timers has the next one last.
	timers []timer
}

type timer struct {
	due time.Duration
	do  func()
}

func newClock() clock { return clock{now: epoch} }

func (c *clock) after(wait time.Duration, do func()) {
	due := c.now.Sub(epoch) + max(wait, 0)
	i := sort.Search(len(c.timers), func(i int) bool { return c.timers[i].due <= due })
	c.timers = slices.Insert(c.timers, i, timer{due, do})
}

func (c *clock) at(t time.Time, do func()) { c.after(t.Sub(c.now), do) }

// step does the next thing that is due. If there is none, a second passes.
func (c *clock) step() {
	if len(c.timers) == 0 {
		c.now = c.now.Add(time.Second)
		return
	}
	next := c.timers[len(c.timers)-1]
	c.timers = c.timers[:len(c.timers)-1]
	c.now = epoch.Add(next.due)
	next.do()
}

// pipe is one direction of a connection. It keeps its order.
type pipe struct {
	clock     *clock
	delay     time.Duration
	heldUntil time.Time
	isCut     bool
	onTheWay  []func()
}

func (p *pipe) send(arrive func()) {
	p.onTheWay = append(p.onTheWay, arrive)
	p.clock.after(p.delay, p.deliver)
}

func (p *pipe) deliver() {
	switch {
	case p.isCut:
	case p.clock.now.Before(p.heldUntil):
		p.clock.at(p.heldUntil, p.deliver)
	default:
		arrive := p.onTheWay[0]
		p.onTheWay = p.onTheWay[1:]
		arrive()
	}
}

// connection joins a process to a server.
type connection struct{ out, in pipe }

func newConnection(c *clock, oneWay time.Duration) *connection {
	return &connection{out: pipe{clock: c, delay: oneWay}, in: pipe{clock: c, delay: oneWay}}
}
