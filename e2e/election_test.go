package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const (
	elected = "leader_election_name: ORDERS"
	// endlessLease outlasts a test: under it no key moves because the machine is busy, or because a lease ran out.
	endlessLease = "election: {lease: 10m}\n"
)

func TestAStandbyTakesOver(t *testing.T) {
	for signal, election := range map[syscall.Signal]string{syscall.SIGKILL: "", syscall.SIGTERM: endlessLease} {
		t.Run(signal.String(), func(t *testing.T) {
			p := ordersPair(t, 5)
			leader := monitor(t, p.config(elected)+election)
			p.expect(1, 5)
			standby := monitor(t, p.config(elected)+election)
			standby.follows()
			standby.readiness(http.StatusOK)

			leader.Signal(signal)
			leader.Wait()
			p.fill(6, 10)
			p.expect(1, 10)
			standby.reaches(srtest.Metrics{"replicator_active": 1, "election_leader": 1, "replicator_stream_sequence": 10})
		})
	}
}

func TestALoneNodeResumesAfterACrash(t *testing.T) {
	p := ordersPair(t, 5)
	first := p.replicate(elected)
	p.expect(1, 5)
	first.Kill()
	p.fill(6, 10)
	p.replicate(elected)
	p.expect(1, 10)
}

func TestStoppingAStandbyDisturbsNothing(t *testing.T) {
	p := ordersPair(t, 5)
	leader := monitor(t, p.config(elected)+endlessLease)
	p.expect(1, 5)
	before := consumers(t, p.source)
	standby := monitor(t, p.config(elected)+endlessLease)
	standby.follows()
	standby.Stop()
	p.fill(6, 10)
	leader.reaches(srtest.Metrics{"replicator_copied_messages": 10, "replicator_handler_error_count": 0})
	if after := consumers(t, p.source); !slices.Equal(before, after) {
		t.Errorf("the consumers went from %v to %v", before, after)
	}
}

// subscriptionsOf counts the subscriptions that the connections of sr have on a site.
func subscriptionsOf(t *testing.T, site *natstest.Site) (count int) {
	t.Helper()
	conns, err := site.Nodes[0].Embedded().Connz(&server.ConnzOptions{})
	natstest.Must(t, err)
	for _, conn := range conns.Conns {
		if conn.Name == "sr EAST" {
			count += int(conn.NumSubs)
		}
	}
	return count
}

func TestALeaderThatLosesItsLeaseStopsAndLeavesNothingBehind(t *testing.T) {
	p, bucket := ordersPair(t, 0), natstest.Server(t)
	link := bucket.Link(0)
	sr := monitor(t, p.config(elected)+fmt.Sprintf("election: {url: '%s', bucket: OURS, lease: 1s}\n", link.URL()))
	traffic := startTraffic(t, p.source, time.Millisecond)
	waitForCopyAfter(t, p.target, 10)
	kv, err := bucket.JS.KeyValue(t.Context(), "OURS")
	natstest.Must(t, err)
	host, err := os.Hostname()
	natstest.Must(t, err)
	if entry, err := kv.Get(t.Context(), "SR_EAST_ORDERS"); err != nil || string(entry.Value()) != host {
		t.Fatalf("the key is %v (%v)", entry, err)
	}

	link.Silence()
	sr.readiness(http.StatusServiceUnavailable, "election")
	sr.reaches(srtest.Metrics{
		"replicator_active": 0, "election_leader": 0, "replicator_stream_sequence": 0,
		"replicator_lag_messages": 0, "replicator_lag_seconds": 0, "replicator_connected": 0,
	})
	natstest.Eventually(t, natstest.Patience, "only the durable to be left", func() bool {
		return slices.Equal(consumers(t, p.source), []string{"SR_EAST"}) && subscriptionsOf(t, p.source)+subscriptionsOf(t, p.target) == 0
	})
	copied, published := p.target.Count("ORDERS"), p.source.Count("ORDERS")
	p.source.WaitFor("ORDERS", published+100)
	if now := p.target.Count("ORDERS"); now != copied {
		t.Errorf("it copied %d messages without a lease", now-copied)
	}

	link.Heal()
	traffic.finish(p.target)
}

func TestALeaderThatCannotReachTheTargetMakesWay(t *testing.T) {
	p := ordersPair(t, 5)
	direct := p.config(elected) + endlessLease
	link := p.linkTo("target", 0)
	leader := monitor(t, p.config(elected)+endlessLease)
	p.expect(1, 5)
	monitor(t, direct).follows()
	link.Refuse()
	p.fill(6, 10)
	p.expect(1, 10)
	leader.follows()
}

func TestPartitionsSpreadOverTheFleet(t *testing.T) {
	const partitions, customers, each = 6, 12, 20
	p := newPair(t)
	split := orders()
	split.SubjectTransform = &jetstream.SubjectTransformConfig{
		Source: "orders.*", Destination: fmt.Sprintf("orders.{{partition(%d,1)}}.{{wildcard(1)}}", partitions),
	}
	p.source.Stream(split)
	config := p.config(elected, fmt.Sprint("partitions: ", partitions), "filter_subject: orders.{partition}.*") + "election: {lease: 5s}\n"
	published := 0
	settle := func(nodes ...*monitored) {
		t.Helper()
		for customer := range customers {
			p.source.Fill(fmt.Sprint("orders.c", customer), published+1, published+each, 100)
		}
		published += each
		for _, n := range nodes {
			n.reaches(srtest.Metrics{"replicator_active": float64(partitions / len(nodes))})
		}
		for customer := range customers {
			p.target.Expect("ORDERS", fmt.Sprint("orders.*.c", customer), 1, published)
		}
	}
	a := monitor(t, config)
	settle(a)
	b, c := monitor(t, config), monitor(t, config)
	settle(a, b, c)
	a.Stop()
	settle(b, c)
}

func TestOneNodeSendsEveryHeartbeat(t *testing.T) {
	p := ordersPair(t, 0)
	config := "name: EAST\n" + endlessLease + "heartbeats:\n  url: " + p.sourceURL + "\n  leader_election: true\n  interval: 1s\n" +
		"  subjects: [{subject: orders.a}, {subject: orders.b}, {subject: nowhere}]\n"
	leader := monitor(t, config)
	p.source.WaitFor("ORDERS", 2)
	standby := monitor(t, config)
	p.source.WaitFor("ORDERS", p.source.Count("ORDERS")+3)
	leader.WaitOutput("heartbeat", "nowhere", "no stream")
	leader.reaches(srtest.Metrics{"heartbeat_paused": 0, "heartbeat_subjects_count": 3})
	standby.reaches(srtest.Metrics{"heartbeat_paused": 1, "heartbeat_published_count": 0, "heartbeat_published_error_count": 0})

	leader.Stop()
	natstest.Eventually(t, natstest.Patience, "the standby to publish", func() bool { return standby.metric("heartbeat_published_count") >= 2 })
}

func TestANodeStaysUnreadyWhileItsTargetIsAwayWhoeverLeads(t *testing.T) {
	p := ordersPair(t, 1)
	link := p.linkTo("target", 0)
	sr := monitor(t, p.config(elected)+endlessLease)
	sr.reaches(srtest.Metrics{"replicator_copied_messages": 1})
	link.Silence()
	link.Cut()
	p.fill(2, 5)
	sr.readiness(http.StatusServiceUnavailable, "target")
	unreadyUntil := func(what string, holds func() bool) {
		t.Helper()
		natstest.Eventually(t, natstest.Patience, what, func() bool {
			held := holds()
			if code, _ := sr.request(http.MethodGet, "/readyz", ""); code == http.StatusOK {
				t.Fatalf("ready before %s, with %+v", what, sr.flows())
			}
			return held
		})
	}
	unreadyUntil("a connection times out", func() bool { return sr.Line("timeout") != "" })
	sr.reaches(srtest.Metrics{"replicator_lag_messages": 4, "replicator_active": 1})
	if line := sr.Line("no longer leading"); line != "" {
		t.Errorf("with no standby: %s", line)
	}

	other := replicate(t, p.config(elected)+endlessLease)
	unreadyUntil("the other node leads", func() bool { return other.Line("won the election") != "" })
	other.Stop()
	unreadyUntil("the flow is back", func() bool { return sr.metric("replicator_active") == 1 })
	link.Heal()
	p.expect(1, 5)
	sr.readiness(http.StatusOK)
}

func TestATakeoverRewritesNoDurableThatIsUpToDate(t *testing.T) {
	p := ordersPair(t, 1)
	leader := replicate(t, p.config(elected))
	p.expect(1, 1)
	leader.Stop()

	writes, err := p.source.Conn.SubscribeSync("$JS.API.CONSUMER.CREATE.ORDERS.>")
	natstest.Must(t, err)
	natstest.Must(t, p.source.Conn.Flush())
	replicate(t, p.config(elected))
	first, err := writes.NextMsg(natstest.Patience)
	natstest.Must(t, err)
	if strings.Contains(first.Subject, ".SR_") {
		t.Errorf("before its reader, the new leader wrote %s", first.Data)
	}
}
