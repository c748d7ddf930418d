package replicator

import (
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
)

// delayBounds are the upper bounds, in seconds, of the end-to-end delay histogram.
var delayBounds = [...]float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 60, 300, 3600}

// totals is everything that a flow counts.
type totals struct {
	read, readBytes       uint64
	copied, copiedBytes   uint64
	skipped, skippedBytes uint64
	tooOld, setAside      uint64
	missed                uint64

	faults, ackFailures, unparsable, consumersRecreated uint64
	loginFailures                                       [2]uint64 // by end

	// handled messages took handling seconds in all, from being read to being confirmed.
	handled  uint64
	handling float64
	// delays counts copies by their time from the source to confirmation; the last has no bound.
	delays [len(delayBounds) + 1]uint64
	delay  float64
}

// counts is updated once a batch and read only when somebody asks, so it costs the copy next to nothing.
type counts struct {
	mu sync.Mutex
	totals
}

func (c *counts) add(change func(*totals)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.totals)
}

func (c *counts) snapshot() totals {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.totals
}

func (c *counts) read(entries []entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range entries {
		if e := &entries[i]; e.isOwed() {
			c.totals.read++
			c.readBytes += uint64(len(e.msg.Data))
		}
	}
}

// step is what one commit did.
type step struct {
	// copied is the flow's total so far.
	copied uint64
	// forward says that new work was done, or that there is none; wrote, that the target took some.
	forward, wrote bool
	// newest is the last message, or a marker if there was nothing else.
	newest *connector.Message
}

func (c *counts) confirmed(entries []entry, now time.Time) step {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, nanos := step{copied: c.copied}, now.UnixNano()
	for i := range entries {
		e := &entries[i]
		s.forward = s.forward || e.msg.Kind != connector.Replayed
		if s.newest == nil || e.msg.Kind != connector.Marker {
			s.newest = e.msg
		}
		switch e.outcome {
		case Copied:
			c.copied++
			c.copiedBytes += uint64(len(e.msg.Data))
			if !e.msg.Time.IsZero() {
				c.observeDelay(float64(max(nanos-e.msg.Time.UnixNano(), 0)) / 1e9)
			}
		case Skipped:
			c.skipped++
			c.skippedBytes += uint64(len(e.msg.Data))
		case TooOld:
			c.tooOld++
		case SetAside:
			c.setAside++
		}
		if e.isOwed() {
			c.handled++
			c.handling += float64(nanos-e.left.at) / 1e9
		}
	}
	s.copied, s.wrote = c.copied, c.copied > s.copied
	return s
}

func (t *totals) observeDelay(seconds float64) {
	bucket := 0
	for bucket < len(delayBounds) && seconds > delayBounds[bucket] {
		bucket++
	}
	t.delays[bucket]++
	t.delay += seconds
}

// observer is how a JetStream source reaches its flow.
type observer struct{ *flow }

func (o observer) Missed(n uint64)                 { o.counts.add(func(t *totals) { t.missed += n }) }
func (o observer) ConsumerRecreated()              { o.counts.add(func(t *totals) { t.consumersRecreated++ }) }
func (o observer) Differs(drift []plan.Difference) { o.health.differs(drift) }
func (o observer) AckFailed()                      { o.counts.add(func(t *totals) { t.ackFailures++ }) }
func (o observer) MetadataUnparsable()             { o.counts.add(func(t *totals) { t.unparsable++ }) }
