package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// These are targets that hold no wrong message, and yet may not be able to stand in for their source.

func (p *pair) verifies(status int, settings []string, patterns ...string) {
	p.t.Helper()
	exits(p.t, status, byFile(p.t, "verify", p.config(settings...), "--wait", "0s"), patterns...)
}

func (p *pair) copies(settings ...string) {
	p.t.Helper()
	exits(p.t, 0, byFile(p.t, "copy", p.config(settings...)))
}

func TestVerifyOfWhatTheTargetsLimitsDropped(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(*jetstream.StreamConfig){
		"max_msgs":             func(c *jetstream.StreamConfig) { c.MaxMsgs = 5 },
		"max_msgs_per_subject": func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 5 },
		"max_bytes":            func(c *jetstream.StreamConfig) { c.MaxBytes = 2000 },
		"max_age":              func(c *jetstream.StreamConfig) { c.MaxAge, c.Duplicates = 100*time.Millisecond, 100*time.Millisecond },
	} {
		for _, usersOwn := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " on the user's stream: ", usersOwn), func(t *testing.T) {
				p := ordersPair(t, 30)
				if usersOwn {
					p.target.Stream(orders())
				}
				p.copies()
				p.updateTarget(limit)
				natstest.Eventually(t, natstest.Patience, "the limit", func() bool { return p.target.Count("ORDERS") < 30 })
				if usersOwn {
					p.verifies(0, nil, `matches: .*; \d+ dropped by the target's limits$`)
				} else {
					p.verifies(1, nil, "missing: source sequence 1,.* the target's own limits have dropped it")
				}
			})
		}
	}
}

func TestVerifyExcusesOnlyTheLimitThatWasAskedFor(t *testing.T) {
	p := ordersPair(t, 30)
	settings := []string{"target_max_bytes: 4000"}
	p.copies(settings...)
	dropped := 30 - p.target.Count("ORDERS")
	p.verifies(0, settings, fmt.Sprintf("matches: .*; %d dropped by the target's limits$", dropped))
	p.verifies(1, []string{"target_max_age: 1h"}, fmt.Sprint(dropped, " missing"))
	p.updateTarget(func(c *jetstream.StreamConfig) { c.MaxBytes = 2000 })
	p.verifies(1, settings, "own limits")
}

func TestVerifyCountsOnTheVerdictsLine(t *testing.T) {
	p := ordersPair(t, 30)
	limited := orders()
	limited.MaxMsgs = 28
	p.target.Stream(limited)
	p.copies()
	p.target.Fill("orders.theirs", 1, 3, 10)
	natstest.Must(t, ordersOn(t, p.source).SecureDeleteMsg(t.Context(), 20))
	p.verifies(0, nil, "matches: 24 messages, up to source sequence 30; 5 dropped by the target's limits; 1 kept whose originals were deleted; 3 not judged$")

	type counts struct {
		Dropped   int `json:"dropped_by_limits"`
		Deleted   int `json:"originals_deleted"`
		NotJudged int `json:"not_judged"`
	}
	result := decode[struct{ Flows []counts }](t, exits(t, 0, byFile(t, "verify", p.config(), "--json")))
	if want := (counts{5, 1, 3}); result.Flows[0] != want {
		t.Errorf("the JSON has %+v, want %+v", result.Flows[0], want)
	}
}

func TestVerifyOfAQueueAsTheTarget(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"with a checkpoint", "without one"} {
		t.Run(how, func(t *testing.T) {
			p := ordersPair(t, 10)
			settings := []string{"target_retention: workqueue", fmt.Sprint("ephemeral: ", how == "without one")}
			p.copies(settings...)
			natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 1))
			p.verifies(1, settings, "1 missing") // nothing can have consumed it

			addConsumer(t, p.target, jetstream.ConsumerConfig{Durable: "app"})
			consume(t, p.target, "app", 3)
			waitForExactly(t, p.target, 6)
			p.verifies(0, settings, "matches: 6 messages.*; 4 not judged$")
			consume(t, p.target, "app", 6)
			waitForExactly(t, p.target, 0)
			p.verifies(2, settings, "NOT VERIFIED; 10 not judged$", "nothing is proved")
			p.fill(11, 15)
			p.verifies(1, settings, "5 missing")
		})
	}
}

func TestVerifyOfASampledFlow(t *testing.T) {
	p := ordersPair(t, 30)
	settings := []string{"inspect_subject_token: -1", "inspect_duration: 1h"}
	p.target.Stream(orders())
	p.verifies(2, settings, "nothing is proved")
	p.copies(settings...)
	p.verifies(0, settings, "matches: 1 message,.*; 29 not judged$")
	p.source.Fill("orders.other", 31, 31, 100)
	p.verifies(1, settings, "missing: source sequence 31,")
}

func TestVerifyOfAFlowThatIsCopyingIntoAQueueWithAWorker(t *testing.T) {
	p := ordersPair(t, 0)
	p.target.Stream(ordersWith(jetstream.WorkQueuePolicy))
	p.source.Fill("orders.kept", 1, 1, 100)
	startConsumer(t, p.target, "orders.new")
	p.replicate()
	traffic := startTraffic(t, p.source, time.Millisecond)
	defer traffic.stop()
	p.source.WaitFor("ORDERS", 50)
	for range 2 {
		exits(t, 0, byFile(t, "verify", p.config(), "--wait", "1m"), "matches")
	}
}

func TestVerifyKnowsThatAMessageWasNotTooOldWhenTheNextWasCopied(t *testing.T) {
	p := ordersPair(t, 10)
	p.copies()
	natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 5))
	info := p.target.Info("ORDERS")
	maxAge := info.State.LastTime.Sub(p.source.Info("ORDERS").State.FirstTime) + 1500*time.Millisecond
	natstest.Eventually(t, natstest.Patience, "old messages", func() bool { return time.Since(info.State.LastTime) > maxAge })
	p.verifies(1, []string{fmt.Sprint("max_age: ", maxAge.Round(time.Millisecond))}, "missing: source sequence 5,")
}

func TestVerifySelectsByTheSettingsThatItIsGiven(t *testing.T) {
	p := ordersPair(t, 30)
	p.copies("start_sequence: 20")
	exits(t, 1, p.byFlags("verify", "--wait", "0s"), "19 missing", "from before the flow's first start")
	p.verifies(1, []string{"start_sequence: 10"}, "10 missing")
}

func TestVerifyDoesNotTakeAPurgeForARollup(t *testing.T) {
	p := newPair(t)
	cfg := orders()
	cfg.AllowRollup = true
	p.source.Stream(cfg)
	p.fill(1, 10)
	settings := []string{"rollup_all: true"}
	p.copies(settings...)
	natstest.Must(t, ordersOn(t, p.target).Purge(t.Context(), jetstream.WithPurgeSequence(4)))
	p.verifies(1, settings, "3 missing")
	p.target.Publish("orders.reset", nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupAll}}, nil)
	p.verifies(0, settings, "10 dropped")
}

// storeAgain stores the source's messages at the target, each with the header that another writer would give it.
func (p *pair) storeAgain(last uint64, headerOf func(*jetstream.RawStreamMsg) nats.Header) {
	for seq := uint64(1); seq <= last; seq++ {
		m, err := ordersOn(p.t, p.source).GetMsg(p.t.Context(), seq)
		natstest.Must(p.t, err)
		p.target.Publish(m.Subject, headerOf(m), m.Data)
	}
}

func asTheOldTool(names string) func(*jetstream.RawStreamMsg) nats.Header {
	return func(m *jetstream.RawStreamMsg) nats.Header {
		return nats.Header{"Choria-SR-Source": {fmt.Sprintf("ORDERS %d %s %d", m.Sequence, names, m.Time.UnixMilli())}}
	}
}

func TestVerifyFindsTheSameMessageUnderAnotherName(t *testing.T) {
	t.Parallel()
	const count = 40
	const repeated = "0 missing, 40 extra, 0 altered, and 40 as they should be$"
	for name, test := range map[string]func(*pair){
		"by the old tool": func(p *pair) {
			p.target.Stream(orders())
			p.storeAgain(count, asTheOldTool("OLD OLD"))
			exits(p.t, 0, p.byFlags("copy", "--name", "EAST"))
			p.verifies(1, nil, repeated, "OLD/OLD has copied it too")
		},
		"by another flow of the file": func(p *pair) {
			config := p.config() + srtest.Flow("ORDERS", p.sourceURL, p.targetURL, "name: twin")
			exits(p.t, 0, byFile(p.t, "check", config), "WARN.*ORDERS/twin.*same messages as ORDERS/EAST")
			p.copies()
			exits(p.t, 0, p.byFlags("copy", "--name", "EAST/twin"))
			exits(p.t, 1, byFile(p.t, "verify", config), repeated)
		},
		"in a stream with a limit for each subject": func(p *pair) {
			p.copies()
			p.updateTarget(func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 1000 })
			exits(p.t, 0, p.byFlags("copy", "--name", "AGAIN"))
			p.verifies(1, nil, repeated)
		},
		"by way of a third stream": func(p *pair) {
			p.copies()
			third := natstest.Server(p.t)
			exits(p.t, 0, pairOf(p.t, p.source, third).byFlags("copy", "--name", "OUT"))
			exits(p.t, 0, pairOf(p.t, third, p.target).byFlags("copy", "--name", "ON"))
			p.verifies(1, nil, repeated)
		},
		"by the server": func(p *pair) {
			p.target, p.targetURL = p.source, p.sourceURL
			p.target.Stream(jetstream.StreamConfig{Name: "ALL", Subjects: []string{"all.>"}, Sources: []*jetstream.StreamSource{
				{Name: "ORDERS", SubjectTransforms: []jetstream.SubjectTransformConfig{{Source: "orders.>", Destination: "all.orders.>"}}},
			}})
			p.target.WaitFor("ALL", count)
			settings := []string{"target_stream: ALL", "target_subject_prefix: all"}
			p.copies(settings...)
			p.verifies(1, settings, repeated)
		},
		"on other subjects, which is none": func(p *pair) {
			p.copies()
			exits(p.t, 0, p.byFlags("copy", "--name", "AGAIN", "--prefix", "other"))
			p.verifies(0, nil, "matches: 40 messages.*; 40 not judged$")
		},
		"from another site's stream, which is none": func(p *pair) {
			p.copies()
			other := pairOf(p.t, natstest.Server(p.t), p.target)
			other.source.Stream(orders())
			other.fill(1, count)
			exits(p.t, 0, other.byFlags("copy", "--name", "WEST"))
			p.verifies(0, nil, "matches: 40 messages.*; 40 not judged$")
		},
	} {
		t.Run(name, func(t *testing.T) { test(ordersPair(t, count)) })
	}
}

func TestVerifyDoesNotLetAReplayStandForAnotherMessage(t *testing.T) {
	p := ordersPair(t, 5)
	p.copies()
	p.rewrite(func(m []*nats.Msg) []*nats.Msg {
		replay := nats.NewMsg(m[3].Subject)
		replay.Data = m[3].Data
		replay.Header.Set("Choria-SR-Source", strings.Replace(m[3].Header.Get("Choria-SR-Source"), "EAST EAST", "EAST EAST.replay", 1))
		ids := m[3].Header.Get("SR-Copy")
		replay.Header.Set("SR-Copy", ids[:7]+provenance.NewReplays("EAST", "EAST", "ORDERS").ID()+ids[12:])
		return append(m[1:], replay)
	})
	p.verifies(1, nil, "1 missing, 1 extra")
}

func TestVerifyComparesTheHeadersOfTheOldToolsCopies(t *testing.T) {
	p := ordersPair(t, 0)
	p.source.Publish("orders.new", nats.Header{"Color": {"blue"}}, nil)
	p.target.Stream(orders())
	p.storeAgain(1, asTheOldTool("EAST EAST"))
	p.verifies(1, nil, "the header Color differs")
}

func TestVerifyComparesSubjectsThatTheTargetsTransformLeavesAlone(t *testing.T) {
	p := ordersPair(t, 3)
	p.copies()
	p.rewrite(func(m []*nats.Msg) []*nats.Msg { m[1].Subject = "orders.wrong"; return m })
	p.updateTarget(func(c *jetstream.StreamConfig) {
		c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "orders.old", Destination: "orders.older"}
	})
	p.verifies(1, nil, "the subject should be orders.new")
}

func TestVerifyOfAKeyThatWasWrittenAtTheTarget(t *testing.T) {
	t.Parallel()
	for _, history := range []uint8{1, 5} {
		t.Run(fmt.Sprint("history ", history), func(t *testing.T) {
			b := newBuckets(t, "B", jetstream.KeyValueConfig{History: history})
			_, err := b.target.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "B", History: history})
			natstest.Must(t, err)
			b.put("ours", "1")
			b.put("both", "1")
			exits(t, 0, byFile(t, "copy", b.config()))
			verify := byFile(t, "verify", b.config(), "--wait", "0s")
			_, err = b.copied().PutString(t.Context(), "theirs", "1")
			natstest.Must(t, err)
			exits(t, 0, verify, "matches: 2 messages")
			natstest.Must(t, b.copied().Delete(t.Context(), "both"))
			exits(t, 1, verify, `on \$KV.B.both: the key has another value`)
		})
	}
}

func TestVerifyOfABucketThatAClientCannotRead(t *testing.T) {
	t.Parallel()
	t.Run("it is no bucket", func(t *testing.T) {
		b := newBuckets(t, "B", jetstream.KeyValueConfig{})
		b.target.Stream(jetstream.StreamConfig{Name: "KV_B", Subjects: []string{"$KV.B.>"}})
		b.target.Publish("$KV.B.key", nil, []byte("1"))
		b.put("key", "1")
		exits(t, 1, []string{"verify", "KV_A", "--target-stream", "KV_B", "--from", b.sourceURL, "--to", b.targetURL}, "unfit: clients refuse")
	})
	t.Run("its keys are under another bucket's name", func(t *testing.T) {
		b := newBuckets(t, "EDGE", jetstream.KeyValueConfig{})
		b.put("key", "1")
		_, err := b.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "EDGE", Mirror: &jetstream.StreamSource{Name: "A"}})
		natstest.Must(t, err)
		b.source.WaitFor("KV_EDGE", 1)
		b.target.Stream(jetstream.StreamConfig{Name: "KV_EDGE", Subjects: []string{"$KV.A.>"}, MaxMsgsPerSubject: 1})
		b.target.Publish("$KV.A.key", nil, []byte("1"))
		exits(t, 1, []string{"verify", "KV_EDGE", "--from", b.sourceURL, "--to", b.targetURL, "--wait", "0s"}, "DIFFERS")
	})
}
