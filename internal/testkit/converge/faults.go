package converge

import (
	"syscall"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Fault is something that goes wrong. It is over when Inflict returns, and sr has been started again if need be.
type Fault struct {
	Name    string
	Inflict func(*Scene)
}

func commonFaults() []Fault {
	return []Fault{
		{"kill sr", func(s *Scene) {
			s.Kill()
			s.Change()
			s.Start()
		}},
		{"stop sr", func(s *Scene) {
			s.Stop()
			s.Change()
			s.Start()
		}},
		{"freeze sr", func(s *Scene) {
			s.process.Signal(syscall.SIGSTOP)
			s.last()
			s.process.Signal(syscall.SIGCONT)
		}},
		{"cut the link to the source", func(s *Scene) { s.sourceLink.Cut() }},
		{"cut the link to the target", func(s *Scene) { s.Target.Link.Cut() }},
		{"an outage of the source", func(s *Scene) { s.outage(s.sourceLink) }},
		{"an outage of the target", func(s *Scene) { s.outage(s.Target.Link) }},
		{"kill sr before the source learns its position", func(s *Scene) {
			s.AwaitEqual()
			s.Change()
			s.sourceLink.Refuse()
			s.Kill()
			s.sourceLink.Heal()
			s.Start()
		}},
	}
}

func (s *Scene) outage(link *natstest.Link) {
	link.Refuse()
	s.last()
	link.Heal()
}

// last lets a fault go on for up to a second, while the source changes.
func (s *Scene) last() {
	for range 1 + s.Random.IntN(4) {
		s.Change()
		time.Sleep(time.Duration(s.Random.IntN(250)) * time.Millisecond)
	}
}
