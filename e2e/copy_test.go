package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestCopiesBacklogAndLiveMessagesOverARestart(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, placement string) {
		p := ordersPair(t, 3000)
		sr := p.replicate(placement)
		p.expect(1, 3000)
		p.fill(3001, 3001)
		p.expect(1, 3001)
		sr.Stop()

		p.fill(3002, 3100)
		p.replicate(placement)
		p.expect(1, 3100)
		if !slices.Contains(consumers(t, p.source), durable) {
			t.Errorf("the source has consumers %v, want %s among them", consumers(t, p.source), durable)
		}
	})
}

func TestEachHopAppendsItsSourceHeader(t *testing.T) {
	p := ordersPair(t, 2)
	third := natstest.Server(t)
	p.replicate("name: first")
	replicate(t, srtest.Config("WEST", srtest.Flow("ORDERS", p.targetURL, third.URL())))
	third.Expect("ORDERS", "", 1, 2)

	want := []string{
		fmt.Sprintf("ORDERS 2 EAST first %d", p.source.Info("ORDERS").State.LastTime.UnixMilli()),
		fmt.Sprintf("ORDERS 2 WEST WEST %d", p.target.Info("ORDERS").State.LastTime.UnixMilli()),
	}
	if got := third.Messages("ORDERS", "")[1].Header.Values(sourceHeader); !slices.Equal(got, want) {
		t.Errorf("%s is %q, want %q", sourceHeader, got, want)
	}
}

func TestStartSettingsApplyToTheFirstStartOnly(t *testing.T) {
	t.Parallel()
	const afterFive = "start_time: AFTER_FIVE"
	for name, c := range map[string]struct {
		settings []string
		first    int
	}{
		"at end":              {[]string{"start_at_end: true"}, 11},
		"sequence":            {[]string{"start_sequence: 4"}, 4},
		"time":                {[]string{afterFive}, 6},
		"short delta":         {[]string{"start_delta: 1ms"}, 11},
		"end over sequence":   {[]string{"start_at_end: true", "start_sequence: 4"}, 11},
		"sequence over delta": {[]string{"start_sequence: 4", "start_delta: 1d12h"}, 4},
		"delta over time":     {[]string{"start_delta: 1d12h", afterFive}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 5)
			if i := slices.Index(c.settings, afterFive); i >= 0 {
				c.settings[i] = "start_time: " + time.Now().Format(time.RFC3339Nano)
			}
			p.fill(6, 10)
			sr := p.replicate(c.settings...)
			p.waitStarted()
			sr.Stop()

			p.fill(11, 15)
			sr = p.replicate(c.settings...)
			p.expect(c.first, 15)
			sr.Kill()

			p.fill(16, 20)
			p.replicate("start_sequence: 19")
			p.expect(c.first, 20)
		})
	}
}

func TestMaxAgeSkipsOldMessagesAtEveryStart(t *testing.T) {
	p := ordersPair(t, 5)
	sr := p.replicate("max_age: 1h")
	p.expect(1, 5)
	sr.Stop()

	p.fill(6, 10)
	time.Sleep(2 * time.Second) // to age them
	p.replicate("max_age: 2s")
	next := 11
	natstest.Eventually(t, natstest.Patience, "a young message to be copied", func() bool {
		p.fill(next, next)
		next++
		return p.target.Count("ORDERS") > 5
	})
	if got := p.target.Numbers("ORDERS", ""); got[5] <= 10 {
		t.Errorf("the target holds %v, want none of 6 to 10", got)
	}
}

func TestFilterSelectsSubjects(t *testing.T) {
	p := ordersPair(t, 0)
	for n := 1; n <= 20; n++ {
		p.source.Publish("orders.us.new", nil, []byte("not selected"))
		p.source.Fill("orders.eu.new", n, n, 50)
	}
	p.replicate("filter_subject: orders.eu.*")
	p.expect(1, 20)
}

func TestSubjectsAreMapped(t *testing.T) {
	t.Parallel()
	const from = "choria.stream.input.registration.f.q.d.n"
	for want, settings := range map[string][]string{
		"copy." + from:               {"target_subject_prefix: copy"},
		"input.registration.f.q.d.n": {"target_subject_remove: choria.stream"},
		"registration.SITE.f.q.d.n": {
			"target_subject_prefix: registration.SITE", "target_subject_remove: .choria.stream.input.registration.",
		},
	} {
		t.Run(want, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"choria.stream.input.registration.>"}})
			p.source.Fill(from, 1, 5, 50)
			p.replicate(append(settings, "target_stream: COPY")...)
			p.target.Expect("COPY", want, 1, 5)
		})
	}
}

func TestTargetThatListensOnTheOldToolsMappingHoldsTheFlow(t *testing.T) {
	p := newPair(t)
	p.source.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"in.x.y.>"}})
	p.source.Fill("in.x.y.node", 1, 5, 50)
	p.target.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"site.innode"}})

	sr := p.replicate("target_subject_prefix: site", "target_subject_remove: .x.y.")
	sr.WaitOutput(`site\.in\.`, `site\.in[^.]`)
	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.Subjects = []string{"site.>"} })
	p.target.Expect("ORDERS", "site.in.node", 1, 5)
}

func TestEphemeralFlowKeepsNoPositionOnTheSource(t *testing.T) {
	p := ordersPair(t, 10)
	sr := p.replicate("ephemeral: true")
	p.expect(1, 10)
	if slices.Contains(consumers(t, p.source), durable) {
		t.Errorf("the source has the durable %s", durable)
	}
	sr.Kill()

	p.fill(11, 20)
	p.replicate("ephemeral: true")
	p.expect(1, 20)
}

func TestAccountThatMayOnlyPublish(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Server(t, natstest.Client(nats.UserInfo("admin", "admin")), natstest.Config(`
		authorization { users: [
			{user: admin, password: admin}
			{user: writer, password: writer, permissions: {publish: "orders.>", subscribe: "_INBOX.>"}}
		]}`)))
	p.targetURL = withLogin(p.targetURL, "writer:writer")
	p.source.Stream(orders())
	p.target.Stream(orders())
	p.fill(1, 200)

	sr := p.replicate("no_target_create: true")
	p.target.WaitFor("ORDERS", 50)
	sr.Kill()
	p.fill(201, 210)
	p.replicate("no_target_create: true")
	p.expect(1, 210)
}

func TestDryRunChangesNothing(t *testing.T) {
	p := ordersPair(t, 10)
	sr := replicate(t, p.config(), "--dry-run")
	sr.WaitOutput("would", "sequence=10 ")
	sr.Stop()
	if _, err := p.target.JS.Stream(t.Context(), "ORDERS"); err == nil {
		t.Error("the target stream was created")
	}
	if slices.Contains(consumers(t, p.source), durable) {
		t.Errorf("the durable %s was created", durable)
	}
	p.replicate()
	p.expect(1, 10)
}

// A probe would wait behind the backlog, so a flow that relied on one would give up a healthy connection.
func TestSlowLinkIsNotTakenForADeadOne(t *testing.T) {
	t.Parallel()
	const count, size, rate = 300, 10_000, 200_000
	for _, end := range []string{"source", "target"} {
		t.Run(end, func(t *testing.T) {
			p := ordersPair(t, 0)
			p.source.Fill("orders.new", 1, count, size)
			link := p.linkTo(end, 50*time.Millisecond)
			link.Limit(rate)
			p.replicate()
			p.expect(1, count)
			if carried := link.Sent() + link.Received(); carried > count*size*3/2 {
				t.Errorf("the link carried %d bytes, on %d connections, for a backlog of %d", carried, link.Accepted(), count*size)
			}
		})
	}
}

func TestFilterOfAllThatTheStreamListensOnLeavesOutItsEarlierSubjects(t *testing.T) {
	p := newPair(t)
	wider := orders()
	wider.Subjects = append(wider.Subjects, "drafts.>")
	p.source.Stream(wider)
	p.fill(1, 3)
	p.source.Fill("drafts.new", 100, 102, 100)
	_, err := p.source.JS.UpdateStream(t.Context(), orders())
	natstest.Must(t, err)
	p.fill(4, 5)
	p.replicate("filter_subject: orders.>")
	p.expect(1, 5)
}
