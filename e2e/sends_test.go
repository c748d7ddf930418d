package e2e

import (
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// sends are the copies of one payload that have reached a site, stored or not. They show that a race took place.
type sends struct {
	t *testing.T

	mu    sync.Mutex
	heard []*nats.Msg
}

func overhearSends(t *testing.T, site *natstest.Site, subject string, payload int) *sends {
	t.Helper()
	s := &sends{t: t}
	_, err := site.Conn.Subscribe(subject, func(m *nats.Msg) {
		if natstest.Number(m.Data) == payload {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.heard = append(s.heard, m)
		}
	})
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	return s
}

func (s *sends) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.heard)
}

// wait waits for count sends, and returns the newest.
func (s *sends) wait(count int) *nats.Msg {
	s.t.Helper()
	natstest.Eventually(s.t, natstest.Patience, "the copy to reach the target", func() bool { return s.count() >= count })
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard[len(s.heard)-1]
}

// drainLate requires that the copy which a trap holds reaches the site now.
func (s *sends) drainLate(trap *natstest.Trap) {
	s.t.Helper()
	before := s.count()
	trap.Drain(s.t)
	s.wait(before + 1)
}
