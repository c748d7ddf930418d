package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestKilledWritersBytesArriveAfterItsSuccessorHasStarted(t *testing.T) {
	t.Parallel()
	const size = 5000
	const appendToBatch = ".1.$FI"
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
			cfg := orders()
			cfg.Replicas = c.replicas
			p.target.Stream(batched(cfg))
			p.source.Fill("orders.new", 1, 200, size)
			sends := overhearSends(t, p.target, "orders.new", 150)
			trap := p.linkTo("target", 0).HoldAt(natstest.Payload(150, size))
			first := p.replicate()
			trap.Wait(t)
			first.Kill()
			p.target.WaitFor("ORDERS", 1)

			p.targetURL = p.target.URL()
			p.replicate()
			p.expect(1, 200)
			if c.newLeader {
				replaceLeader(t, p.target)
			}
			trap.Drain(t)
			if late := sends.wait(2); !strings.HasSuffix(late.Reply, appendToBatch) {
				t.Fatalf("the late copy was not part of an open batch: its reply subject is %s", late.Reply)
			}
			p.fill(201, 210)
			p.expect(1, 210)
		})
	}
}

// replaceLeader waits until another server leads ORDERS.
func replaceLeader(t *testing.T, site *natstest.Site) {
	t.Helper()
	was := site.Leader("ORDERS")
	natstest.Eventually(t, natstest.Patience, "another leader", func() bool {
		site.StepDown("ORDERS")
		return site.Leader("ORDERS") != was
	})
}

// A batch that the target has not yet seen cannot be ended, so its first message has to be refused.
func TestWriterKilledWithItsFirstCopyOnTheLink(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ crowded, successorCrowded bool }{
		"alone":                   {false, false},
		"crowded":                 {true, true},
		"crowded, and then quiet": {true, false},
		"quiet, and then crowded": {false, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 0)
			p.target.Stream(batched(orders()))
			crowd := func(crowded bool) (stop func()) {
				if !crowded {
					return func() {}
				}
				p.target.Publish("orders.first", nil, []byte(foreignBody))
				return startForeignWriter(t, p.target, "orders.first", 5*time.Millisecond)
			}
			sends := overhearSends(t, p.target, "orders.first", 1)
			quieten := crowd(c.crowded)
			p.source.Fill("orders.first", 1, 1, 100)
			trap := p.linkTo("target", 20*time.Millisecond).HoldAt(natstest.Payload(1, 100))
			doomed := p.replicate()
			trap.Wait(t)
			doomed.Kill()
			quieten()

			crowd(c.successorCrowded)
			p.fill(2, 10)
			p.replicate()
			p.target.Expect("ORDERS", "orders.new", 2, 10)
			sends.drainLate(trap)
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
			p.target.Stream(batched(orders()))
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
	target.Stream(batched(orders()))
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
		before := target.Count("ORDERS")
		for i, source := range sources {
			source.Fill("orders.new", last-each+1, last, 100)
			running = append(running, replicate(t, srtest.Config(site(i), srtest.Flow("ORDERS", source.URL(), link.URL()))))
		}
		for i, sr := range running {
			natstest.Eventually(t, natstest.Patience, "the copies of "+site(i), func() bool { return len(copies()[site(i)]) >= last })
			sr.Kill()
		}
		if target.Count("ORDERS") <= before+sites*each {
			t.Fatal("the competing writer stored nothing while the sites copied")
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

// A competing writer comes between the two, so each sends the first copy under a precondition of its own.
func TestRivalsStartTogetherBesideAnotherWriter(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		subject string
		// first is the process whose copy arrives first.
		first int
	}{
		"on the same subject, the earlier first": {"orders.new", 0},
		"on the same subject, the later first":   {"orders.new", 1},
		"on another subject, the earlier first":  {"orders.theirs", 0},
		"on another subject, the later first":    {"orders.theirs", 1},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 20)
			p.target.Stream(batched(orders()))
			sends := overhearSends(t, p.target, "orders.new", 1)
			holdFirstCopy := func() *natstest.Trap {
				trap := p.linkTo("target", 0).HoldAt(natstest.Payload(1, 100))
				p.replicate()
				trap.Wait(t)
				return trap
			}
			earlier := holdFirstCopy()
			p.target.Publish(c.subject, nil, []byte(foreignBody))
			traps := []*natstest.Trap{earlier, holdFirstCopy()}

			traps[c.first].Release()
			sends.wait(1)
			traps[1-c.first].Release()
			sends.wait(2)
			p.fill(21, 30)
			natstest.Eventually(t, natstest.Patience, "payload 30", func() bool { return p.target.Newest("ORDERS", "") == 30 })
			natstest.Must(t, natstest.Audit(copiedNumbers(p.target), 1, 30))
		})
	}
}
