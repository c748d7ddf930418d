package natstest

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Link is a long network path to one or more TCP servers. As on a real one,
// what a sender wrote before it died still arrives. Its methods may be called
// from any goroutine.
type Link struct {
	// Addrs are where to connect, one for each server behind the link.
	Addrs []string

	oneWay    time.Duration
	bandwidth atomic.Int64
	sent      atomic.Int64
	received  atomic.Int64
	accepted  atomic.Int64
	trap      atomic.Pointer[Trap]
	running   sync.WaitGroup

	mu       sync.Mutex
	circuits map[*circuit]struct{}
	refusing bool
	silent   bool
}

// NewLink starts a link to the TCP servers at addrs.
func NewLink(t testing.TB, roundTrip time.Duration, addrs ...string) *Link {
	t.Helper()
	l := &Link{oneWay: roundTrip / 2, circuits: map[*circuit]struct{}{}}
	t.Cleanup(func() {
		l.Refuse()
		l.running.Wait()
	})
	for _, addr := range addrs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		Must(t, err)
		t.Cleanup(func() { listener.Close() })
		l.Addrs = append(l.Addrs, listener.Addr().String())
		l.running.Go(func() { l.accept(listener, addr) })
	}
	return l
}

// URL lists the link's addresses as NATS URLs, separated by commas.
func (l *Link) URL() string { return urls(l.Addrs) }

// Cut closes every connection, and loses what is on the way. New ones are welcome.
func (l *Link) Cut() { l.each((*circuit).cut) }

// Refuse cuts the link, and turns new connections away until [Link.Heal].
func (l *Link) Refuse() {
	l.mu.Lock()
	l.refusing = true
	l.mu.Unlock()
	l.Cut()
}

// Hold delays everything on the present connections until [Link.Heal], and closes none. New ones work.
func (l *Link) Hold() { l.each((*circuit).hold) }

// Silence is [Link.Hold] for new connections too.
func (l *Link) Silence() {
	l.mu.Lock()
	l.silent = true
	l.mu.Unlock()
	l.Hold()
}

// Heal ends Refuse, Hold and Silence. What was held is then delivered.
func (l *Link) Heal() {
	l.mu.Lock()
	l.refusing, l.silent = false, false
	l.mu.Unlock()
	l.each((*circuit).release)
}

// Limit caps each direction of each connection. Zero is no cap.
func (l *Link) Limit(bytesPerSecond int) { l.bandwidth.Store(int64(bytesPerSecond)) }

// Sent counts the bytes that clients have put on the link, delivered or not.
func (l *Link) Sent() int { return int(l.sent.Load()) }

// Received counts the bytes that servers have put on the link, delivered or not.
func (l *Link) Received() int { return int(l.received.Load()) }

// Accepted counts attempts to connect, the refused ones too.
func (l *Link) Accepted() int { return int(l.accepted.Load()) }

// Open counts the connections that are open or still have something to deliver.
func (l *Link) Open() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.circuits)
}

func (l *Link) each(do func(*circuit)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.circuits {
		do(c)
	}
}

func (l *Link) accept(listener net.Listener, addr string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l.accepted.Add(1)
		l.running.Go(func() { l.serve(client, addr) })
	}
}

func (l *Link) serve(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()

	c := &circuit{link: l, client: client, server: server, broken: make(chan struct{})}
	if !l.admit(c) {
		return
	}
	c.run()
	l.mu.Lock()
	delete(l.circuits, c)
	l.mu.Unlock()
}

func (l *Link) admit(c *circuit) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusing {
		return false
	}
	if l.silent {
		c.hold()
	}
	l.circuits[c] = struct{}{}
	return true
}
