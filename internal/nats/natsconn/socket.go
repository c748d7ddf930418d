package natsconn

import (
	"net"
	"sync/atomic"
	"time"
)

const (
	writeChunk = 64 << 10
	// A write that took this long waited for room, so its end shows that the
	// peer took data. A quick one shows nothing: the kernel takes it on a dead link too.
	blockedWrite = 100 * time.Millisecond
)

// socket notes that a link is moving, whatever nats.go is waiting for.
type socket struct {
	net.Conn
	*transport
	moved atomic.Bool
}

// Dial hands nats.go the socket, which is already open.
func (s *socket) Dial(_, _ string) (net.Conn, error) { return s, nil }

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.moved.Store(true)
	}
	return n, err
}

// Write goes in chunks, so that a large message on a slow link, behind which
// our pings wait, is not taken for silence.
func (s *socket) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		start := time.Now()
		n, err := s.Conn.Write(p[written:min(len(p), written+writeChunk)])
		written += n
		if err != nil {
			// nats.go would drop what it could not write, and go on after the gap.
			_ = s.Close()
			return written, err
		}
		if time.Since(start) >= blockedWrite {
			s.moved.Store(true)
		}
	}
	return written, nil
}
