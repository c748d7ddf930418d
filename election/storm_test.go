package election

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// exclusive is work that fails the test if it starts while another node still has the right to go on.
func (n *node) exclusive(key string) func(context.Context) {
	return func(ctx context.Context) {
		n.fleet.mu.Lock()
		rivals := slices.Clone(n.fleet.working[key])
		n.fleet.mu.Unlock()
		for _, rival := range rivals {
			// This node may have lost the key to the rival since it won it.
			if rival.entitled() && (&tenancy{n, ctx}).entitled() {
				n.fleet.t.Errorf("two nodes lead %s", key)
			}
		}
		n.work(key)(ctx)
	}
}

func (t *tenancy) entitled() bool {
	t.node.mu.Lock()
	defer t.node.mu.Unlock()
	return Tenure(t.ctx).Err() == nil && time.Now().Before(t.node.presence.expires)
}

func TestNoKeyHasTwoLeadersInAStorm(t *testing.T) {
	t.Parallel()
	const lease, faults = 400 * time.Millisecond, 30
	site, random := natstest.Server(t), rand.New(rand.NewPCG(1, 2))
	f, keys := newFleet(t, site), numbered("f", 9)
	nodes, links := make([]*node, 3), make([]*natstest.Link, 3)
	start := func(i int) {
		n := f.start(links[i].URL(), Options{Lease: lease})
		for _, key := range keys {
			n.leads.Go(func() { n.Lead(n.ctx, key, n.exclusive(key)) })
		}
		nodes[i] = n
	}
	for i := range nodes {
		links[i] = site.Link(time.Duration(i) * 20 * time.Millisecond)
		start(i)
	}
	evenly(t, len(keys), nodes...)

	for range faults {
		i := random.IntN(len(nodes))
		links[i].Heal()
		switch random.IntN(6) {
		case 0:
			nodes[i].crash()
			start(i)
		case 1:
			nodes[i].stop()
			start(i)
		case 2:
			links[i].Hold()
		case 3:
			links[i].Cut()
		case 4:
			links[i].Refuse()
		}
		time.Sleep(time.Duration(random.Int64N(int64(lease)))) // part of the fault, not a wait for anything
	}
	for _, link := range links {
		link.Heal()
	}
	evenly(t, len(keys), nodes...)
}
