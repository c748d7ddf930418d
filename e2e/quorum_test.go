package e2e

import (
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// stalled is a pair whose target's leader takes writes, and has nobody to commit them with.
type stalled struct {
	*pair
	leader    *natstest.Node
	followers []*natstest.Node
}

// stallOnFirstCopy has one process die with its copy of payload 1 proposed, and the next meet that copy's id in flight.
func stallOnFirstCopy(t *testing.T, settings ...string) *stalled {
	t.Parallel()
	s := &stalled{pair: pairOf(t, natstest.Server(t), natstest.Cluster(t, 3, natstest.Binary(programs.NATSServer(t))))}
	s.source.Stream(orders())
	replicated := orders()
	replicated.Replicas = 3
	s.target.Stream(batched(replicated))
	s.target.Publish("orders.theirs", nil, []byte(foreignBody)) // beside another writer, a first copy has an id
	s.leader = s.target.Leader("ORDERS")
	s.targetURL = s.leader.URL()
	watcher, err := nats.Connect(s.targetURL)
	natstest.Must(t, err)
	defer watcher.Close()
	sent, err := watcher.SubscribeSync("orders.new")
	natstest.Must(t, err)
	natstest.Must(t, watcher.Flush())

	sr := s.replicate(settings...)
	natstest.Eventually(t, natstest.Patience, "the flow to read", func() bool { return s.source.Info("ORDERS").State.Consumers == 2 })
	for _, node := range s.target.Nodes {
		if node != s.leader {
			node.Signal(syscall.SIGSTOP)
			s.followers = append(s.followers, node)
		}
	}
	s.fill(1, 1)
	_, err = sent.NextMsg(natstest.Patience)
	natstest.Must(t, err)
	sr.Kill()

	sr = s.replicate(settings...)
	natstest.Eventually(t, natstest.Patience, "the next process to hold, or to move on", func() bool {
		position, err := s.source.JS.Consumer(t.Context(), "ORDERS", durable)
		return sr.Line(alarm, "held up") != "" || err == nil && position.CachedInfo().Delivered.Stream > 0
	})
	sr.Kill()
	s.targetURL = s.target.URL()
	return s
}

func TestAProposedCopyThatIsLostWithItsLeaderIsNotTakenForStored(t *testing.T) {
	s := stallOnFirstCopy(t)
	for _, node := range s.target.Nodes {
		node.Kill()
	}
	for _, node := range s.followers {
		node.Start()
	}
	s.target.Leader("ORDERS")
	s.fill(2, 2)
	s.replicate()
	s.target.Expect("ORDERS", "orders.new", 1, 2)
}

func TestAProposedCopyIsNotSentAgainUnderAnotherID(t *testing.T) {
	const noBatches = "no_target_create: true"
	s := stallOnFirstCopy(t, noBatches)
	for _, node := range s.followers {
		node.Signal(syscall.SIGCONT)
	}
	s.fill(2, 2)
	s.replicate(noBatches)
	s.target.Expect("ORDERS", "orders.new", 1, 2)
}
