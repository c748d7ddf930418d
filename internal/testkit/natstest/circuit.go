package natstest

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// One direction of a circuit holds up to maxSlabs × slabSize bytes, in up to
// maxPackets reads, before its sender has to wait.
const (
	slabSize   = 256 << 10
	maxSlabs   = 512
	maxPackets = 8192
)

// circuit is one connection through a link.
type circuit struct {
	link           *Link
	client, server net.Conn
	// requests holds up what the client sends, and replies what the server does.
	requests, replies gate
	broken            chan struct{}
	breaking          sync.Once
}

// packet is the result of one read. One with no data is the end of the stream.
type packet struct {
	data []byte
	due  time.Time
	// spent is the slab that this packet is the last of.
	spent []byte
}

// gate stops one direction of a circuit while it is shut.
type gate struct {
	opened atomic.Pointer[chan struct{}]
}

func (g *gate) shut() {
	opened := make(chan struct{})
	g.opened.CompareAndSwap(nil, &opened)
}

func (g *gate) open() {
	if opened := g.opened.Swap(nil); opened != nil {
		close(*opened)
	}
}

func (c *circuit) hold() {
	c.requests.shut()
	c.replies.shut()
}

func (c *circuit) release() {
	c.requests.open()
	c.replies.open()
}

func (c *circuit) cut() {
	c.client.Close()
	c.server.Close()
	c.breaking.Do(func() { close(c.broken) })
}

func (c *circuit) run() {
	var running sync.WaitGroup
	carry := func(from, to net.Conn, count *atomic.Int64, g *gate) {
		packets, free := make(chan packet, maxPackets), make(chan []byte, maxSlabs)
		running.Go(func() { c.collect(from, packets, free, count) })
		running.Go(func() { c.deliver(to, packets, free, g) })
	}
	carry(c.client, c.server, &c.link.sent, &c.requests)
	carry(c.server, c.client, &c.link.received, &c.replies)
	running.Wait()
}

// collect reads into slabs that deliver hands back, so that a busy link allocates nothing.
func (c *circuit) collect(from net.Conn, packets chan<- packet, free <-chan []byte, count *atomic.Int64) {
	defer close(packets)
	var slab, room []byte
	var departure time.Time
	for slabs := 0; ; {
		if len(room) == 0 {
			if len(free) == 0 && slabs < maxSlabs {
				slab = make([]byte, slabSize)
				slabs++
			} else {
				slab = <-free
			}
			room = slab
		}
		n, _ := from.Read(room)
		count.Add(int64(n))

		if now := time.Now(); now.After(departure) {
			departure = now
		}
		if rate := c.link.bandwidth.Load(); rate > 0 {
			departure = departure.Add(time.Duration(n) * time.Second / time.Duration(rate))
		}
		p := packet{data: room[:n], due: departure.Add(c.link.oneWay)}
		room = room[n:]
		if len(room) == 0 {
			p.spent = slab
		}
		packets <- p
		if n == 0 {
			return
		}
	}
}

// deliver goes on after a failed write: the receiver is dead, but what it sent is still on its way.
func (c *circuit) deliver(to net.Conn, packets <-chan packet, free chan<- []byte, g *gate) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for p := range packets {
		if wait := time.Until(p.due); wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-c.broken:
			}
		}
		if trap := c.link.trap.Load(); trap != nil && to == c.server {
			trap.inspect(c, p.data)
		}
		if opened := g.opened.Load(); opened != nil {
			select {
			case <-*opened:
			case <-c.broken:
			}
		}
		if len(p.data) == 0 {
			_ = to.(*net.TCPConn).CloseWrite()
			return
		}
		_, _ = to.Write(p.data)
		if p.spent != nil {
			free <- p.spent
		}
	}
}
