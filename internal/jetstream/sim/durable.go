package sim

import (
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
)

// pullLifetime is how long a request for messages waits at the server.
const pullLifetime = 3 * time.Second

// durable is the flow's consumer on the source. It keeps the checkpoint, and hands out a queue's messages.
type durable struct {
	source *stream
	stored resume.Stored
	onAck  func(seq uint64)

	// deliveredTo is the last sequence that was handed out, and deliveries counts them since the last reset.
	deliveredTo, deliveries uint64
	pulls                   []*pull
}

// pull is a request for messages.
type pull struct {
	wanted  int
	expires time.Time
	deliver func(m *connector.Message, number uint64)
}

func newDurable(source *stream, onAck func(uint64)) *durable {
	return &durable{source: source, onAck: onAck}
}

func (d *durable) queued() int { return len(d.source.between(filter, 1, d.source.lastSeq())) }

// reset delivers again all that is not acknowledged, with numbers from 1. It gives the sequence before the first.
func (d *durable) reset() uint64 {
	if oldest := d.source.next(filter, 1); oldest != nil {
		d.deliveredTo = min(d.deliveredTo, oldest.Position.Seq-1)
	}
	d.deliveries = 0
	from := d.deliveredTo
	d.serve()
	return from
}

func (d *durable) ack(seq uint64) {
	d.onAck(seq)
	d.source.remove(seq)
}

func (d *durable) isWaitedOn() bool {
	d.pulls = slices.DeleteFunc(d.pulls, func(p *pull) bool { return p.wanted == 0 || !d.source.clock.now.Before(p.expires) })
	return len(d.pulls) > 0
}

func (d *durable) ask(p *pull) {
	p.expires = d.source.clock.now.Add(pullLifetime)
	d.pulls = append(d.pulls, p)
	d.serve()
}

// serve gives each waiting request a message in turn.
func (d *durable) serve() {
	for d.isWaitedOn() {
		m := d.source.next(filter, d.deliveredTo+1)
		if m == nil {
			return
		}
		p := d.pulls[0]
		d.pulls = append(d.pulls[1:], p)
		p.wanted--
		d.deliveredTo = m.Position.Seq
		d.deliveries++
		p.deliver(m, d.deliveries)
	}
}
