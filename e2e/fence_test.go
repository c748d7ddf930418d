package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestKilledWritersBytesArriveAfterItsSuccessorHasStarted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		replicas  int
		newLeader bool
	}{
		"in an open batch":                 {1, false},
		"in a batch that a leader revives": {3, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t), natstest.Cluster(t, c.replicas))
			p.source.Stream(orders())
			link := p.linkTo("target", 0)
			first := p.replicate(fmt.Sprint("target_replicas: ", c.replicas))
			p.fill(1, 50)
			p.expect(1, 50)

			link.Hold()
			sent := link.Sent()
			p.source.Fill("orders.new", 51, 200, 5000)
			natstest.Eventually(t, natstest.Patience, "bytes on the link", func() bool { return link.Sent() > sent+5000 })
			first.Kill()

			p.targetURL = p.target.URL()
			p.replicate()
			p.expect(1, 200)
			if c.newLeader {
				p.target.StepDown("ORDERS")
				p.target.Leader("ORDERS")
			}
			link.Heal()
			natstest.Eventually(t, natstest.Patience, "the link to empty", func() bool { return link.Open() == 0 })
			p.fill(201, 210)
			p.expect(1, 210)
		})
	}
}

// A batch that the target has not yet seen cannot be ended, so its first message has to be refused.
func TestWriterKilledWithItsFirstCopyOnTheLink(t *testing.T) {
	t.Parallel()
	const size = 500_000
	// Beside a busy writer, the first copy is sent again under other guards.
	for name, c := range map[string]struct {
		sends                     int
		crowded, successorCrowded bool
	}{
		"alone":                             {1, false, false},
		"crowded, first try":                {1, true, true},
		"crowded, last try":                 {5, true, true},
		"crowded, last try, and then quiet": {5, true, false},
		"quiet, and then crowded":           {1, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 0)
			p.target.Stream(orders())
			var crowded atomic.Bool
			crowded.Store(c.crowded)
			repeat(t, 5*time.Millisecond, func() {
				if crowded.Load() {
					_ = p.target.Conn.Publish("orders.first", []byte(foreignBody))
				}
			})
			p.source.Fill("orders.first", 1, 1, size)
			link := p.linkTo("target", 200*time.Millisecond)
			doomed := p.replicate()
			natstest.Eventually(t, natstest.Patience, "the copy on the link", func() bool {
				// An earlier try may be lucky, and then there is no other.
				return link.Sent() > c.sends*size || p.target.Info("ORDERS").State.Bytes > size
			})
			link.Hold()
			doomed.Kill()

			crowded.Store(c.successorCrowded)
			p.linkTo("target", 20*time.Millisecond)
			p.fill(2, 10)
			p.replicate()
			p.target.Expect("ORDERS", "orders.new", 2, 10)
			link.Heal()
			natstest.Eventually(t, natstest.Patience, "the link to empty", func() bool { return link.Open() == 0 })
			p.fill(11, 11)
			p.target.Expect("ORDERS", "orders.new", 2, 11)
			natstest.Must(t, natstest.Audit(copiedNumbers(p.target), 1, 11))
		})
	}
}

func TestTwoProcessesWithNoElection(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(retention))
			p.target.Stream(orders())
			p.linkTo("target", 10*time.Millisecond)
			traffic := startTraffic(t, p.source, 5*time.Millisecond)
			a, b := p.replicate(), p.replicate()
			natstest.Eventually(t, natstest.Patience, "the loser to say why it waits", func() bool {
				return a.Line("another process")+b.Line("another process") != ""
			})
			p.target.WaitFor("ORDERS", p.target.Count("ORDERS")+500)
			traffic.finish(p.target)
		})
	}
}

func TestManySitesIntoOneSubjectBesideABusyWriter(t *testing.T) {
	t.Parallel()
	const sites, rounds, each = 3, 3, 300
	target := natstest.Server(t)
	target.Stream(orders())
	link := target.Link(20 * time.Millisecond)
	stopWriter := startForeignWriter(t, target, "orders.new", time.Millisecond)

	var sources []*natstest.Site
	for range sites {
		source := natstest.Server(t)
		source.Stream(orders())
		sources = append(sources, source)
	}
	copies := func() map[string][]int {
		bySite := map[string][]int{}
		target.Each("ORDERS", "", func(m *nats.Msg) {
			if fields := strings.Fields(m.Header.Get(sourceHeader)); len(fields) == 5 {
				bySite[fields[2]] = append(bySite[fields[2]], natstest.Number(m.Data))
			}
		})
		return bySite
	}
	site := func(i int) string { return fmt.Sprint("SITE", i) }

	for last := each; last <= rounds*each; last += each {
		var running []*srtest.Process
		for i, source := range sources {
			source.Fill("orders.new", last-each+1, last, 100)
			running = append(running, replicate(t, srtest.Config(site(i), srtest.Flow("ORDERS", source.URL(), link.URL()))))
		}
		for i, sr := range running {
			natstest.Eventually(t, natstest.Patience, "the copies of "+site(i), func() bool { return len(copies()[site(i)]) >= last })
			sr.Kill()
		}
	}
	stopWriter()
	for i := range sources {
		natstest.Must(t, natstest.Audit(copies()[site(i)], 1, rounds*each))
	}
}

func TestResumesBehindManyForeignMessages(t *testing.T) {
	p := ordersPair(t, 0)
	p.source.Fill("orders.ours", 1, 100, 50)
	sr := p.replicate()
	p.expect(1, 100)
	sr.Kill()

	p.target.Fill("orders.theirs", 1, 10_000, 20)
	p.source.Fill("orders.ours", 101, 110, 50)
	p.replicate()
	p.target.Expect("ORDERS", "orders.ours", 1, 110)
}

// Started together beside a writer that lets some guards pass, the two may come in under different guards.
func TestRivalsStartTogetherBesideAnotherWriter(t *testing.T) {
	t.Parallel()
	for interval := 5 * time.Millisecond; interval <= 20*time.Millisecond; interval += 5 * time.Millisecond {
		t.Run(interval.String(), func(t *testing.T) {
			p := ordersPair(t, 0)
			p.target.Stream(orders())
			p.linkTo("target", 20*time.Millisecond)
			startForeignWriter(t, p.target, sharedSubject, interval)
			traffic := startTraffic(t, p.source, 5*time.Millisecond)
			p.replicate()
			p.replicate()
			waitForCopyAfter(t, p.target, 300)
			traffic.finish(p.target)
		})
	}
}
