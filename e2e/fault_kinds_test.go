package e2e

import (
	"syscall"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// fault does its damage, and has undone it when it returns.
type fault struct {
	name    string
	inflict func(*storm)
}

func processFaults() []fault {
	return []fault{
		{"kill -9", func(s *storm) {
			node := s.leader()
			node.Kill()
			s.pause(time.Second)
			node.Process = replicate(s.t, node.config)
		}},
		{"kill -9, with its last bytes delayed", func(s *storm) {
			node := s.leader()
			node.links["target"].Hold()
			s.pause(200 * time.Millisecond)
			node.Kill()
			node.Process = replicate(s.t, node.config)
			s.pause(2 * time.Second)
			node.links["target"].Heal()
		}},
		{"SIGTERM", func(s *storm) {
			node := s.leader()
			node.WaitOutput(".") // any sooner, it may not have its signal handler yet
			node.Stop()
			node.Process = replicate(s.t, node.config)
		}},
	}
}

func linkFaults() []fault {
	return []fault{
		{"cut the link to the source", func(s *storm) { s.leader().links["source"].Cut() }},
		{"cut the link to the target", func(s *storm) { s.leader().links["target"].Cut() }},
	}
}

// serverFaults kill the server that leads the stream at one end.
func serverFaults(end string) []fault {
	return []fault{{"kill a server of the " + end, func(s *storm) { s.bounce(s.site(end).Leader(s.stream)) }}}
}

// leaderFaults need a cluster at that end.
func leaderFaults(end string) []fault {
	return []fault{{"change the leader of the " + end, func(s *storm) { s.site(end).StepDown(s.stream) }}}
}

// electionFaults need several nodes.
func electionFaults() []fault {
	return []fault{
		{"freeze the leader until another copies", func(s *storm) {
			node := s.leader()
			node.Signal(syscall.SIGSTOP)
			s.waitForTakeover()
			node.Signal(syscall.SIGCONT)
		}},
		{"cut the leader off from the source", func(s *storm) {
			link := s.leader().links["source"]
			link.Refuse()
			s.waitForTakeover()
			link.Heal()
		}},
		{"cut the leader off from the target", func(s *storm) {
			link := s.leader().links["target"]
			link.Refuse()
			s.pause(4 * time.Second)
			link.Heal()
		}},
		{"kill the server that leads the election bucket", func(s *storm) {
			s.bounce(s.source.Leader("KV_CHORIA_LEADER_ELECTION"))
		}},
	}
}

func (s *storm) bounce(server *natstest.Node) {
	server.Kill()
	s.pause(2 * time.Second)
	server.Start()
}
