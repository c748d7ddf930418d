package natsconn

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	writeChunk = 64 << 10
	// A write that took this long waited for room, so its end shows that the
	// peer took data. A quick one shows nothing: the kernel takes it on a dead link too.
	blockedWrite = 100 * time.Millisecond
)

// socket is what nats.go reads and writes. Raw messages share it.
type socket struct {
	// Conn is the link as it was opened. Closing it frees any call that is stuck.
	net.Conn
	*transport

	link meteredLink
	tap  tap
	// writing keeps the frames of one write together.
	writing sync.Mutex
	// stream is the link, or TLS over it.
	stream net.Conn
}

func newSocket(link net.Conn, via *transport) *socket {
	s := &socket{Conn: link, transport: via}
	s.link.Conn = link
	s.stream = &s.link
	return s
}

// Dial hands nats.go the socket, which is already open.
func (s *socket) Dial(_, _ string) (net.Conn, error) { return s, nil }

// SkipTLSHandshake tells nats.go that any TLS has begun already.
func (s *socket) SkipTLSHandshake() bool { return true }

func (s *socket) Read(p []byte) (int, error) { return s.tap.read(s.stream, p) }

func (s *socket) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.stream.Write(p)
}

// meteredLink notes that a link is moving, whatever its users are waiting for.
type meteredLink struct {
	net.Conn
	moved atomic.Bool
}

func (l *meteredLink) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if n > 0 {
		l.moved.Store(true)
	}
	return n, err
}

// Write goes in chunks, so that a large message on a slow link, behind which
// our pings wait, is not taken for silence.
func (l *meteredLink) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		start := time.Now()
		n, err := l.Conn.Write(p[written:min(len(p), written+writeChunk)])
		written += n
		if err != nil {
			// nats.go would drop what it could not write, and go on after the gap.
			_ = l.Close()
			return written, err
		}
		if time.Since(start) >= blockedWrite {
			l.moved.Store(true)
		}
	}
	return written, nil
}
