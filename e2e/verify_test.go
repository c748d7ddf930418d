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

// rewrite makes the target anew from what it holds, as change leaves that.
func (p *pair) rewrite(change func([]*nats.Msg) []*nats.Msg) {
	msgs := change(p.target.Messages("ORDERS", ""))
	p.target.DeleteStream("ORDERS")
	p.target.Stream(orders())
	for _, m := range msgs {
		m.Header.Del(nats.ExpectedLastSeqHdr)
		m.Header.Del(nats.ExpectedLastSubjSeqHdr)
		p.target.Publish(m.Subject, m.Header, m.Data)
	}
}

func TestVerifyNamesEachKindOfDifference(t *testing.T) {
	t.Parallel()
	type msgs = []*nats.Msg
	for want, damage := range map[string]func(msgs) msgs{
		"missing: source sequence 1,":                              func(m msgs) msgs { return m[1:] },
		"missing: source sequence 7,":                              func(m msgs) msgs { return slices.Delete(m, 6, 7) },
		"missing: source sequence 30,":                             func(m msgs) msgs { return m[:29] },
		"extra: source sequence 7, target sequence 8,":             func(m msgs) msgs { return slices.Insert(m, 7, m[6]) },
		"extra: source sequence 3, target sequence 31,":            func(m msgs) msgs { return append(m, m[2]) },
		"extra: source sequence 7, .*out of order":                 func(m msgs) msgs { m[6], m[7] = m[7], m[6]; return m },
		"altered: source sequence 7, .*body":                       func(m msgs) msgs { m[6].Data[50]++; return m },
		"altered: source sequence 7, .*subject":                    func(m msgs) msgs { m[6].Subject = "orders.old"; return m },
		"altered: source sequence 7, .*header Color was added":     func(m msgs) msgs { m[6].Header.Set("Color", "red"); return m },
		"altered: source sequence 30, .*header Color differs":      func(m msgs) msgs { m[29].Header.Del("Color"); return m },
		"altered: source sequence 30, .*Choria-SR-Msg-Id differs$": func(m msgs) msgs { m[29].Header.Set("Choria-SR-Msg-Id", "2"); return m },
	} {
		t.Run(want, func(t *testing.T) {
			p := ordersPair(t, 29)
			p.source.Publish("orders.new", nats.Header{"Color": {"blue"}, nats.MsgIdHdr: {"1"}, nats.ExpectedStreamHdr: {"ORDERS"}}, nil)
			exits(t, 0, p.byFlags("copy"))
			exits(t, 0, p.byFlags("verify"), "matches: 30 messages")
			p.rewrite(damage)
			exits(t, 1, p.byFlags("verify", "--wait", "0s"), want)
		})
	}
}

func TestVerifyFindsAStreamThatWasCopiedTwice(t *testing.T) {
	p := ordersPair(t, 10)
	exits(t, 0, byFile(t, "copy", p.config()))
	exits(t, 0, p.byFlags("copy", "--name", "AGAIN"), "copied 10")
	exits(t, 1, p.byFlags("verify"), "0 missing, 10 extra", "EAST/EAST has copied it too")
	exits(t, 1, byFile(t, "verify", p.config()), "0 missing, 10 extra", "AGAIN/AGAIN has copied it too")
}

func TestVerifySaysWhenItCouldNotRun(t *testing.T) {
	p := ordersPair(t, 1)
	exits(t, 2, p.byFlags("verify"), "target: stream ORDERS")
	p.linkTo("target", 0).Refuse()
	if result := decode[struct{ Error string }](t, exits(t, 2, p.byFlags("verify", "--json"))); result.Error == "" {
		t.Error("the JSON has no error")
	}
}

func TestVerifyAllowsForOtherWritersAndBareCopies(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t, smallPayloads()), natstest.Server(t, smallPayloads()))
	p.source.Stream(orders())
	p.target.Stream(orders())
	for n := 1; n <= 12; n += 3 {
		p.target.Fill("orders.new", n, n, 100) // the very content of the next copy
		p.fill(n, n)
		p.source.Fill("orders.new", n+1, n+2, fullSize)
		exits(t, 0, byFile(t, "copy", p.config()))
	}
	exits(t, 0, byFile(t, "verify", p.config()), "matches: 12 messages", "from other writers: 4")
	natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 3))
	exits(t, 1, byFile(t, "verify", p.config()), "1 missing, 0 extra, 0 altered", "missing: source sequence 2,")
}

func TestVerifySaysWhatItCouldNotJudge(t *testing.T) {
	t.Parallel()
	purge := func(site *natstest.Site, t *testing.T) {
		natstest.Must(t, ordersOn(t, site).Purge(t.Context(), jetstream.WithPurgeSequence(11)))
	}
	for _, c := range []struct {
		want     string
		status   int
		settings []string
		then     func(*pair)
	}{
		{want: "sampled out: 29", settings: []string{"inspect_subject_token: -1", "inspect_duration: 1h"}},
		{want: "older than max_age: 30", status: 2, settings: []string{"max_age: 1ms"}},
		{want: "matches: 11 messages", settings: []string{"start_sequence: 20"}},
		{want: "from before the flow's start: 30", status: 2, settings: []string{"start_at_end: true", "ephemeral: true"}},
		{want: "expired or removed at the source: 10", then: func(p *pair) { purge(p.source, p.t) }},
		{want: "10 missing", status: 1, then: func(p *pair) { purge(p.target, p.t) }},
		{want: "10 missing,", status: 1, then: func(p *pair) {
			p.updateTarget(func(c *jetstream.StreamConfig) { c.MaxMsgSize, c.MaxBytes = 300, 8000 })
			purge(p.target, p.t)
		}},
		{want: "before the source was recreated: 30", then: func(p *pair) {
			p.source.DeleteStream("ORDERS")
			p.source.Stream(orders())
			p.fill(1, 3)
			exits(p.t, 0, byFile(p.t, "copy", p.config()), "copied 3")
		}},
	} {
		t.Run(c.want, func(t *testing.T) {
			p := ordersPair(t, 30)
			exits(t, 0, byFile(t, "copy", p.config(c.settings...)))
			if c.then != nil {
				c.then(p)
			}
			exits(t, c.status, byFile(t, "verify", p.config(c.settings...), "--wait", "0s"), c.want)
		})
	}
}

func TestVerifyWaitsForCopiesOnTheirWay(t *testing.T) {
	p := ordersPair(t, 200)
	p.replicate("rate_limit: 100")
	p.target.WaitFor("ORDERS", 1)
	exits(t, 0, p.byFlags("verify", "--wait", "1m"), "matches: 200 messages")
}

func TestVerifyKnowsTheOldToolsCopies(t *testing.T) {
	p := ordersPair(t, 3)
	p.target.Stream(orders())
	for seq := uint64(1); seq <= 3; seq++ {
		m, err := ordersOn(t, p.source).GetMsg(t.Context(), seq)
		natstest.Must(t, err)
		p.target.Publish(m.Subject, nats.Header{"Choria-SR-Source": {fmt.Sprintf("ORDERS %d EAST EAST %d", seq, m.Time.UnixMilli())}}, m.Data)
	}
	p.fill(4, 5)
	exits(t, 0, byFile(t, "copy", p.config()))
	exits(t, 0, p.byFlags("verify"), "matches: 5 messages, up to source sequence 5$")
}

func TestVerifyOfTwoWayFlows(t *testing.T) {
	r := ordersRing(t, 2)
	r.start()
	r.sites[0].Fill("orders.new", 1, 2, fullSize)
	r.sites[1].Fill("orders.new", 3, 4, 100)
	r.expect(1, 2, 3, 4)
	exits(t, 0, pairOf(t, r.sites[0], r.sites[1]).byFlags("verify"), "came from the target: 4")
	exits(t, 0, pairOf(t, r.sites[1], r.sites[0]).byFlags("verify"), "came from the target: 2")
}

func TestVerifyOfABucketThatIsBeingOverwritten(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{History: 2})
	b.replicate()
	b.put("still", "1")
	b.expect(map[string]string{"still": "1"})
	n := 0
	defer repeat(t, time.Millisecond, func() {
		n++
		_, _ = b.from.PutString(t.Context(), fmt.Sprint("key", n%20), fmt.Sprint(n))
	})()
	b.source.WaitFor("KV_A", 41)
	for range 5 {
		exits(t, 0, byFile(t, "verify", b.config(), "--wait", "1m"), "KV_B matches")
	}
}

func TestVerifyLeavesOutOtherKindsOfFlow(t *testing.T) {
	p := ordersPair(t, 1)
	exits(t, 0, byFile(t, "copy", p.config()))
	hook := srtest.Flow("ORDERS", p.sourceURL, "http://"+natstest.FreeAddr(t), "name: hook")
	exits(t, 2, byFile(t, "verify", p.config()+hook), "ORDERS/EAST: ORDERS matches", "ORDERS/hook: .*--streams-only")
	exits(t, 0, byFile(t, "verify", p.config()+hook, "--streams-only"), "ORDERS/hook: not judged")
	exits(t, 2, byFile(t, "verify", p.config()+hook, "hook"), "no flow from one stream to another")
}

func TestVerifyComparesATargetThatWasFilledByOtherMeans(t *testing.T) {
	p := ordersPair(t, 30)
	p.target.Stream(orders())
	p.target.Fill("orders.new", 1, 30, 100)
	exits(t, 0, p.byFlags("verify"), "matches: 30 messages")
	p.rewrite(func(m []*nats.Msg) []*nats.Msg { m[6].Data[50]++; return m })
	natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 20))
	exits(t, 1, p.byFlags("verify"), "1 missing, 0 extra, 1 altered", "altered: source sequence 7,", "missing: source sequence 20,")
}
