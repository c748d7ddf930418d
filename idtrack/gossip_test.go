package idtrack

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

type node struct {
	*Table
	gossip *Gossip
	heard  atomic.Int64
}

func startNode(t *testing.T, url string) *node {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	natstest.Must(t, err)
	n := &node{Table: NewTable(Rules{Warn: time.Minute, Forget: time.Hour, MaxSenders: 1 << 20, MaxEvents: 1 << 20})}
	n.gossip = NewGossip(n.Table, GossipOptions{
		Conn: conn, Stream: "DATA", Flow: "EAST", Elected: true, Logger: slog.New(slog.DiscardHandler),
		Heard: func(entries int) { n.heard.Add(int64(entries)) },
	})
	var running sync.WaitGroup
	running.Go(func() {
		if err := n.gossip.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { running.Wait(); conn.Close() })
	natstest.Eventually(t, natstest.Patience, "subscribed", func() bool { return conn.NumSubscriptions() >= 3 && conn.Flush() == nil })
	return n
}

func (n *node) lead(t *testing.T) *node {
	natstest.Must(t, n.gossip.Lead(t.Context()))
	return n
}

func (n *node) see(prefix string, count int) {
	for i := range count {
		n.Observe(Sighting{Name: fmt.Sprint(prefix, i), At: At(time.Now()), Size: 9, Copied: true})
	}
}

func (n *node) awaitEqual(t *testing.T, leader *node) {
	t.Helper()
	natstest.Eventually(t, natstest.Patience, "the tables to agree", func() bool {
		got, want := n.Stats(), leader.Stats()
		return got.Mark == want.Mark && got.Senders == want.Senders && got.Undelivered == want.Undelivered
	})
	requireSame(t, n.Snapshot(), leader.Snapshot())
}

func TestALateNodeGetsTheWholeTableAndKeepsUp(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Config("max_payload: 2048")) // hundreds of frames
	leader := startNode(t, site.URL()).lead(t)
	leader.see("early", 5000)
	leader.Delivered(1000)
	late := startNode(t, site.URL())
	late.awaitEqual(t, leader)

	before := late.heard.Load()
	leader.see("later", 300)
	leader.Delivered(5100)
	leader.Advance(At(time.Now().Add(2 * time.Minute)))
	late.awaitEqual(t, leader)
	if heard := late.heard.Load() - before; heard > 5300 {
		t.Errorf("a node in step was sent %d entries", heard)
	}
}

func TestANodeThatMissedRoundsCatchesUp(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	link := site.Link(0)
	leader, standby := startNode(t, site.URL()).lead(t), startNode(t, link.URL())
	leader.see("a", 10)
	standby.awaitEqual(t, leader)

	link.Refuse()
	leader.see("missed", 10)
	_, from := leader.gossip.role()
	natstest.Eventually(t, natstest.Patience, "rounds to pass", func() bool { _, at := leader.gossip.role(); return at.round > from.round+1 })
	link.Heal()
	standby.awaitEqual(t, leader)
}

func TestAHandoverNeedsNoFetch(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	first, second, third := startNode(t, site.URL()).lead(t), startNode(t, site.URL()), startNode(t, site.URL())
	first.see("a", 10)
	second.awaitEqual(t, first)
	third.awaitEqual(t, first)
	fetches, err := site.Conn.SubscribeSync(first.gossip.fetches)
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())

	first.see("last", 10)
	first.gossip.Yield(context.Background())
	second.awaitEqual(t, first)
	second.lead(t).see("b", 10)
	first.awaitEqual(t, second)
	third.awaitEqual(t, second)
	if count, _, _ := fetches.Pending(); count > 0 {
		t.Errorf("%d fetches", count)
	}
}

func TestANewLeaderAsksAStandbyThatKnowsMore(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	standby := startNode(t, site.URL())
	standby.see("saved", 100)
	// On a machine too busy to answer in time, a node rightly leads without.
	natstest.Eventually(t, natstest.Patience, "a table before leading", func() bool {
		leader := startNode(t, site.URL()).lead(t)
		defer leader.gossip.Yield(context.Background())
		return slices.Equal(sorted(leader.Snapshot()), sorted(standby.Snapshot()))
	})
}

func TestGossipDoesNotGrowWithTheMessageRate(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	all, err := site.Conn.SubscribeSync("choria.>")
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	leader := startNode(t, site.URL()).lead(t)
	start := time.Now()
	for range 20_000 {
		leader.see("n", 5)
	}
	leader.gossip.Yield(context.Background())
	natstest.Must(t, site.Conn.Flush())
	count, _, _ := all.Pending()
	if most := 20 + 10*int(time.Since(start)/time.Second); count > most {
		t.Fatalf("%d messages of gossip, want at most %d", count, most)
	}

	announced := map[string]Entry{}
	for range count {
		msg, err := all.NextMsg(0)
		natstest.Must(t, err)
		if msg.Subject == "choria.stream-replicator.sync.DATA.EAST" {
			var item oldItem
			natstest.Must(t, json.Unmarshal(msg.Data, &item))
			announced[item.Value] = item.entry(item.Value)
		}
	}
	for e := range leader.Snapshot().Entries {
		if announced[e.Name] != e {
			t.Errorf("%+v was last announced as %+v", e, announced[e.Name])
		}
	}
}

func TestEntriesAloneServeWhereRoundsAreForbidden(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Client(nats.UserInfo("sr", "s")), natstest.Config(
		`authorization { users: [{user: sr, password: s, permissions: {publish: {deny: "choria.stream-replicator.table.>"}}}] }`))
	url := "nats://sr:s@" + site.Nodes[0].Addr
	standby, leader := startNode(t, url), startNode(t, url).lead(t)
	leader.see("n", 10)
	natstest.Eventually(t, natstest.Patience, "the entries", func() bool { return slices.Equal(sorted(standby.Snapshot()), sorted(leader.Snapshot())) })
}

func TestAStandbyLearnsFromTheOldTool(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	standby := startNode(t, site.URL())
	now := time.Now()
	item := func(name string, age time.Duration) string {
		return fmt.Sprintf(`{"seen":%q,"copied":%[1]q,"size":3,"value":%q}`, now.Add(-age).Format(time.RFC3339Nano), name)
	}
	for _, text := range []string{item("quiet", 5*time.Minute), "junk", `{}`, item("future", -48*time.Hour), item("live", 0)} {
		natstest.Must(t, site.Conn.Publish("choria.stream-replicator.sync.DATA.EAST", []byte(text)))
	}
	natstest.Eventually(t, natstest.Patience, "two entries", func() bool { return standby.heard.Load() == 2 })

	standby.lead(t).Advance(At(now))
	entries := sorted(standby.Snapshot())
	if len(entries) != 2 || entries[0].Copied != At(now) || !entries[1].Advised || standby.Stats().Undelivered != 0 {
		t.Fatalf("%+v, and advisories that the old tool has sent: %s", entries, stories(standby.Undelivered(9)))
	}
}
