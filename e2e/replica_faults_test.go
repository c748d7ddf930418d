package e2e

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestARolledBackSourceLeavesTheReplicaWhole(t *testing.T) {
	t.Parallel()
	for name, regrown := range map[string]int{"and is shorter": 2, "and has grown past the replica": 30} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 10)
			restore := backUpDisk(t, p.source)
			p.fill(11, 20)
			p.follow().Stop()
			restore()
			p.fill(101, 100+regrown)
			p.purgeSource(jetstream.WithPurgeSequence(5))
			p.replicate(asReplica).WaitOutput("the flow has stopped", "was rolled back")
			p.expect(1, 20)
		})
	}
}

func TestAReplicaFollowsItsSourcesConsumers(t *testing.T) {
	testReplicaFollowsConsumers(ordersPair(t, 20))
}

func testReplicaFollowsConsumers(p *pair) {
	t := p.t
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "billing"})
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "retired"})
	consume(t, p.source, "billing", 3)
	sr := monitor(t, p.config(asReplica))
	p.expectSame()

	p.fill(21, 30)
	consume(t, p.source, "billing", 22)
	natstest.Must(t, p.source.JS.DeleteConsumer(t.Context(), "ORDERS", "retired"))
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "audit", Description: "new"})
	_, err := p.source.JS.UpdateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "billing", MaxDeliver: 7})
	natstest.Must(t, err)
	changed := time.Now()
	natstest.Eventually(t, natstest.Patience, "the consumers to be followed", func() bool { return sr.flows()[0].ConsumersAt.After(changed) })
	if age := sr.metric("replicator_consumers_age_seconds"); age <= 0 || age > time.Since(changed).Seconds() {
		t.Errorf("the consumers' age is %v", age)
	}

	p.source.Stop()
	p.promote(0, "--yes --force")
	if names := consumers(t, p.target); len(names) != 2 {
		t.Errorf("the replica has the consumers %v", names)
	}
	declareAt(t, p.target, orders(), jetstream.ConsumerConfig{Durable: "billing", MaxDeliver: 7}, jetstream.ConsumerConfig{Durable: "audit", Description: "new"})
	goesOnWith(t, p.target, "billing", 26)
	goesOnWith(t, p.target, "audit", 1)
}

func TestAForcedPromotionGoesOnWithoutAServerThatIsDown(t *testing.T) {
	p, config, follower := replicaWithAServerBehind(t)
	exits(t, 0, byFile(t, "cutover", config, "--yes", "--force", brief), "that copy is given up")
	p.fill(21, 21)
	p.target.Fill("orders.new", 21, 21, 100)
	follower.Start()
	natstest.Retry(t, "raising the number of replicas", func(ctx context.Context) error {
		cfg := orders()
		cfg.Replicas = 3
		_, err := p.target.JS.UpdateStream(ctx, cfg)
		return err
	})
	p.expectSameOn(follower)
}

func TestAServerThatRestartsAfterAPromotionGetsTheRightSubjects(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	cfg := orders()
	cfg.Storage = jetstream.MemoryStorage
	p.source.Stream(cfg)
	config := p.config(asReplica, "target_replicas: 3")
	exits(t, 0, byFile(t, "copy", config))
	p.fill(1, 10)
	exits(t, 0, byFile(t, "cutover", config, "--yes", brief))
	follower := p.stopFollower()
	follower.Start()
	p.expectSameOn(follower)
}

// replicaWithAServerBehind has payloads 1 to 20 on three servers, one of which has been down since the tenth. No flow runs.
func replicaWithAServerBehind(t *testing.T) (p *pair, config string, follower *natstest.Node) {
	t.Parallel()
	p = pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	p.source.Stream(orders())
	p.fill(1, 10)
	config = p.config(asReplica, "target_replicas: 3")
	sr := replicate(t, config)
	p.expectSame()
	follower = p.stopFollower()
	p.fill(11, 20)
	p.expectSame()
	sr.Stop()
	return p, config, follower
}

func (p *pair) stopFollower() *natstest.Node {
	leader := p.target.Leader("ORDERS")
	follower := p.target.Nodes[slices.IndexFunc(p.target.Nodes, func(n *natstest.Node) bool { return n != leader })]
	follower.Stop()
	return follower
}

// expectSameOn reads one server's copy, by making it the leader.
func (p *pair) expectSameOn(node *natstest.Node) {
	p.t.Helper()
	natstest.Eventually(p.t, natstest.Patience, "every server to catch up", func() bool {
		peers := p.target.Info("ORDERS").Cluster.Replicas
		return len(peers) == 2 && peers[0].Current && peers[1].Current
	})
	natstest.Eventually(p.t, natstest.Patience, "the server to lead", func() bool {
		p.target.StepDown("ORDERS")
		return p.target.Leader("ORDERS") == node
	})
	p.expectSame()
}
