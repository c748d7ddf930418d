package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/advisor"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const reliableAdvice = `advisory: {subject: "advice.%s.%v", reliable: true}`

// fleetPair has an empty ORDERS for reports, and an ADVICE whose duplicate window hides no repeat.
func fleetPair(t *testing.T) *pair {
	p := newPair(t)
	p.source.Stream(orders())
	p.source.Stream(jetstream.StreamConfig{Name: "ADVICE", Subjects: []string{"advice.>"}, Duplicates: 100 * time.Millisecond})
	return p
}

func (p *pair) sampling(settings ...string) string {
	return p.config(append(settings, "inspect_field: sender")...)
}

// report has the senders n0 and up report once each.
func (p *pair) report(senders int) {
	p.t.Helper()
	for n := range senders {
		_, err := p.source.JS.PublishAsync("orders.report", fmt.Appendf(nil, `{"sender":"n%d"}`, n))
		natstest.Must(p.t, err)
		if n%1000 == 999 || n == senders-1 {
			<-p.source.JS.PublishAsyncComplete()
		}
	}
}

// expectSamples sends a message with no sender after the reports, and counts what was copied before it.
func (p *pair) expectSamples(want int) {
	p.t.Helper()
	number := p.source.Count("ORDERS") + 1
	p.fill(number, number)
	natstest.Eventually(p.t, natstest.Patience, "the copy to catch up", func() bool { return p.target.Newest("ORDERS", "orders.new") == number })
	if got := len(p.target.Messages("ORDERS", "orders.report")); got != want {
		p.t.Fatalf("%d reports were copied, want %d", got, want)
	}
}

// expectStories waits for each sender to have had exactly these advisories.
func (p *pair) expectStories(senders int, story string) {
	p.t.Helper()
	p.source.WaitFor("ADVICE", senders*len(strings.Fields(story)))
	stories, counts := map[string]string{}, map[string]int{}
	p.source.Each("ADVICE", "", func(m *nats.Msg) {
		a, err := advisor.Parse(m.Data)
		natstest.Must(p.t, err)
		stories[a.Value] = strings.TrimSpace(stories[a.Value] + " " + a.Event)
	})
	for _, story := range stories {
		counts[story]++
	}
	if !maps.Equal(counts, map[string]int{story: senders}) {
		p.t.Fatalf("senders by their advisories: %v, want %d with %q", counts, senders, story)
	}
}

// expectTimeoutsOnlyAtTheEnd waits for each sender to time out once, after its last report.
func (p *pair) expectTimeoutsOnlyAtTheEnd(senders int) {
	p.t.Helper()
	p.expectStories(senders, "new timeout")
	last := p.source.Info("ORDERS").State.LastTime.Unix()
	for _, m := range p.source.Messages("ADVICE", "advice.timeout.>") {
		if a, err := advisor.Parse(m.Data); err != nil || a.Seen < last-1 {
			p.t.Errorf("the last report was at %d: %s", last, m.Data)
		}
	}
}

func TestSamplingGoesOnThroughKills(t *testing.T) {
	p := fleetPair(t)
	config := p.sampling("inspect_duration: 1h", reliableAdvice) + "state_store: " + t.TempDir() + "\n"
	for round := 1; round <= 3; round++ {
		p.report(500 * round)
		sr := replicate(t, config)
		p.target.WaitFor("ORDERS", 500*round-250)
		sr.Kill()
	}
	p.report(1500)
	replicate(t, config)
	p.expectSamples(1500)
	p.expectStories(1500, "new")
}

func TestSamplingStandbyFinishesTheAdvisories(t *testing.T) {
	p := fleetPair(t)
	const senders = 3000
	config := p.sampling("inspect_duration: 8s", "warn_duration: 6s", "leader_election_name: x", reliableAdvice) + "election: {lease: 1s}\n"
	leader := replicate(t, config)
	p.report(senders)
	p.expectSamples(senders)
	monitor(t, config).holdsSenders(senders)

	p.source.WaitFor("ADVICE", senders+1)
	leader.Kill()
	p.expectStories(senders, "new timeout expire")
	p.expectSamples(senders)
}

func TestSamplingTimesOutNobodyWhileItIsNotReading(t *testing.T) {
	for name, maxAge := range map[string]string{"backlog": "max_age: 1h", "backlog past max_age": "max_age: 1s"} {
		t.Run(name, func(t *testing.T) {
			p := fleetPair(t)
			sr := replicate(t, p.sampling("inspect_duration: 1h", "warn_duration: 3s", maxAge, reliableAdvice))
			sr.WaitOutput("(?i)starting")
			p.report(3)
			p.source.WaitFor("ADVICE", 3)

			// Heartbeats queue up for the frozen process, and then reports.
			sr.Signal(syscall.SIGSTOP)
			for tick, rounds := time.Tick(500*time.Millisecond), 9; rounds > 0; rounds-- {
				<-tick
				p.report(3)
			}
			sr.Signal(syscall.SIGCONT)
			p.expectTimeoutsOnlyAtTheEnd(3)
		})
	}
}

func TestSamplingTimesOutNobodyWhoseReportsWereReplaced(t *testing.T) {
	p := newPair(t)
	latest := orders()
	latest.MaxMsgsPerSubject = 3
	p.source.Stream(latest)
	p.source.Stream(jetstream.StreamConfig{Name: "ADVICE", Subjects: []string{"advice.>"}})
	config := p.sampling("inspect_duration: 1h", "warn_duration: 2s", reliableAdvice) + "state_store: " + t.TempDir() + "\n"
	sr := replicate(t, config)
	sr.WaitOutput("(?i)starting")
	p.report(3)
	p.source.WaitFor("ADVICE", 3)
	sr.Stop()

	for tick, rounds := time.Tick(500*time.Millisecond), 5; rounds > 0; rounds-- {
		<-tick
		p.report(3)
	}
	replicate(t, config)
	p.expectTimeoutsOnlyAtTheEnd(3)
}

func TestSamplingKeepsItsSendersThroughAReload(t *testing.T) {
	p := fleetPair(t)
	path := srtest.File(t, "sr.yaml", p.sampling("inspect_duration: 1h", reliableAdvice))
	sr := start(t, "replicate", "--config", path)
	p.report(20)
	p.expectSamples(20)
	natstest.Must(t, os.WriteFile(path, []byte(p.sampling("inspect_duration: 2h", reliableAdvice)), 0o600))
	sr.Signal(syscall.SIGHUP)
	sr.WaitOutput("reloaded")
	p.report(21)
	p.expectSamples(21)
	p.expectStories(21, "new")
}

func TestSamplingTakesNoAdvisoryForASender(t *testing.T) {
	p := fleetPair(t)
	replicate(t, p.config("inspect_subject_token: -1", "inspect_duration: 1h", `advisory: {subject: "orders.advice.%s.%v", reliable: true}`))
	p.report(1)
	p.target.WaitFor("ORDERS", 2)
	// An advisory about the first advisory would come before this sender's.
	p.source.Publish("orders.last", nil, nil)
	natstest.Eventually(t, natstest.Patience, "the last advisory", func() bool { return len(p.target.Messages("ORDERS", "orders.advice.new.orders.last")) == 1 })
	if got := len(p.source.Messages("ORDERS", "orders.advice.>")); got != 2 {
		t.Fatalf("%d advisories for two senders", got)
	}
}

func TestSamplingRefillsARecreatedTarget(t *testing.T) {
	p := fleetPair(t)
	replicate(t, p.sampling("inspect_duration: 1h", reliableAdvice))
	p.report(20)
	p.report(20)
	p.expectSamples(20)
	p.target.DeleteStream("ORDERS")
	p.report(21)
	p.expectSamples(21)
	p.expectStories(21, "new")
}

func TestSamplingRefillsATargetThatWasWipedWhileItWasStopped(t *testing.T) {
	p := fleetPair(t)
	config := p.sampling("inspect_duration: 1h", "size_trigger: 100", "ephemeral: true", reliableAdvice) + "state_store: " + t.TempDir() + "\n"
	p.report(20)
	p.source.Publish("orders.report", nil, fmt.Appendf(nil, `{"sender":"n0","facts":"%200s"}`, ""))
	keep, purge := func() {}, func() {
		stream, err := p.target.JS.Stream(t.Context(), "ORDERS")
		natstest.Must(t, err)
		natstest.Must(t, stream.Purge(t.Context()))
	}
	for _, meanwhile := range []func(){keep, keep, func() { p.target.DeleteStream("ORDERS") }, purge} {
		meanwhile()
		p.report(20)
		sr := replicate(t, config)
		p.expectSamples(22) // n0 has grown, and shrunk again
		p.expectStories(20, "new")
		sr.Stop()
	}
}

func TestSamplingOwesASenderWhoseReportWasSetAside(t *testing.T) {
	p := fleetPair(t)
	small := orders()
	small.MaxMsgSize = 1000
	p.target.Stream(small)
	replicate(t, p.sampling("inspect_duration: 1h", "no_target_create: true", "on_error: dead_letter", "dead_letter: {file: "+filepath.Join(t.TempDir(), "dead")+"}"))
	p.source.Publish("orders.report", nil, fmt.Appendf(nil, `{"sender":"n0","facts":"%2000s"}`, ""))
	p.expectSamples(0)
	p.report(1)
	p.expectSamples(1)
}

func TestDemoHasASilentSender(t *testing.T) {
	t.Parallel()
	sr := start(t, "demo")
	sr.WaitOutput("timeout", "node20")
	sr.WaitOutput(`sampled [1-9]\d* of \d\d\d`)
	sr.Stop()
}
