package e2e

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// copiesOf fills a source by publish, copies it to a stream that sr creates, and returns what both hold.
func copiesOf(t *testing.T, source jetstream.StreamConfig, publish func(*pair), settings ...string) (originals, copies []*nats.Msg) {
	t.Helper()
	p := newPair(t)
	p.source.Stream(source)
	publish(p)
	return p.copyAll(settings...)
}

// copyAll runs the flow until all is across, and requires the same subjects and bodies at both ends.
func (p *pair) copyAll(settings ...string) (originals, copies []*nats.Msg) {
	p.t.Helper()
	originals = p.source.Messages("ORDERS", "")
	p.replicate(settings...)
	p.target.WaitFor("ORDERS", len(originals))
	copies = p.target.Messages("ORDERS", "")
	if !slices.EqualFunc(originals, copies, func(a, b *nats.Msg) bool { return a.Subject == b.Subject && bytes.Equal(a.Data, b.Data) }) {
		p.t.Fatalf("the target's %d messages differ from the source's %d in subject or body", len(copies), len(originals))
	}
	return originals, copies
}

// requireNone fails the test if a message has a header whose name starts with one of the prefixes.
func requireNone(t *testing.T, msgs []*nats.Msg, prefixes ...string) {
	t.Helper()
	for i, m := range msgs {
		for name := range m.Header {
			if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				t.Errorf("copy %d has the live header %s", i+1, name)
			}
		}
	}
}

func TestOrdinaryHeadersArriveUnchanged(t *testing.T) {
	cfg := orders()
	cfg.AllowMsgTTL, cfg.AllowRollup = true, true
	originals, copies := copiesOf(t, cfg, func(p *pair) {
		for _, header := range []nats.Header{
			{"Tag": {"b", "a", "b"}, "tag": {"lower"}, "X-Empty": {""}, "X-Text": {"naïve: ${HOME} %s"}},
			{"traceparent": {"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}},
			{"KV-Operation": {"DEL"}},
			{"Nats-TTL": {"never"}},
			{"Nats-Marker-Reason": {"MaxAge"}},
			{"X-Large": {strings.Repeat("x", 60_000)}},
		} {
			p.source.Publish("orders.new", header, []byte("\x00\xff\r\nbody"))
		}
		p.source.Publish("orders.größe", nil, nil)
		p.source.Publish("orders.rolled", nats.Header{"Nats-Rollup": {"sub"}}, nil)
		for _, status := range []string{"100", "404", "408", "409", "503", "ok"} {
			p.source.Publish("orders.new", nats.Header{"Status": {status}}, nil)
		}
	})
	for i, original := range originals {
		for name, want := range original.Header {
			if got := copies[i].Header[name]; !slices.Equal(got, want) {
				t.Errorf("copy %d has %s %.80q, want %.80q", i+1, name, got, want)
			}
		}
	}
}

func TestExpectationsAreNotForwardedToAReplicatedTarget(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 3))
	p.source.Stream(orders())
	p.source.Publish("orders.a", nats.Header{"Nats-Msg-Id": {"one"}}, []byte("1"))
	p.source.Publish("orders.a", nats.Header{"Nats-Expected-Last-Msg-Id": {"one"}}, []byte("2"))
	p.source.Publish("orders.a", nats.Header{"Nats-Expected-Last-Sequence": {"2"}, "Nats-Expected-Stream": {"ORDERS"}}, []byte("3"))
	p.source.Publish("orders.b", nats.Header{
		"Nats-Expected-Last-Subject-Sequence": {"3"}, "Nats-Expected-Last-Subject-Sequence-Subject": {"orders.a"},
	}, []byte("4"))
	p.fill(1, 1)
	// Other sequences than the source's, so that each expectation would fail.
	p.target.Stream(batched(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, Replicas: 3, FirstSeq: 500}))

	_, copies := p.copyAll()
	// A copy that begins a batch has an expectation of sr's own, in the target's sequences.
	requireNone(t, copies, "Nats-Expected-Last-Msg-Id", "Nats-Expected-Stream", "Nats-Expected-Last-Subject-Sequence-Subject")
	if got := copies[2].Header.Get("Nats-Expected-Last-Sequence"); got == "2" {
		t.Error("copy 3 expects the source's sequence")
	}
}

func TestHeadersThatWouldMisfireAreDisarmed(t *testing.T) {
	t.Parallel()
	t.Run("atomic batch", func(t *testing.T) {
		cfg := orders()
		cfg.AllowAtomicPublish = true
		_, copies := copiesOf(t, cfg, func(p *pair) {
			natstest.Must(t, p.source.Conn.PublishMsg(&nats.Msg{
				Subject: "orders.a", Header: nats.Header{"Nats-Batch-Id": {"b"}, "Nats-Batch-Sequence": {"1"}},
			}))
			p.source.Publish("orders.a", nats.Header{"Nats-Batch-Id": {"b"}, "Nats-Batch-Sequence": {"2"}, "Nats-Batch-Commit": {"1"}}, nil)
		})
		requireNone(t, copies, "Nats-Batch-")
	})
	t.Run("counter", func(t *testing.T) {
		cfg := orders()
		cfg.AllowMsgCounter = true
		_, copies := copiesOf(t, cfg, func(p *pair) {
			p.source.Publish("orders.count", nats.Header{"Nats-Incr": {"+2"}}, nil)
			p.source.Publish("orders.count", nats.Header{"Nats-Incr": {"+3"}}, nil)
		})
		requireNone(t, copies, "Nats-Incr")
	})
	t.Run("schedule", func(t *testing.T) {
		cfg := orders()
		cfg.AllowMsgSchedules = true
		_, copies := copiesOf(t, cfg, func(p *pair) {
			p.source.Publish("orders.soon", nats.Header{"Nats-Schedule": {"@at 2001-01-01T00:00:00Z"}, "Nats-Schedule-Target": {"orders.fired"}}, natstest.Payload(1, 0))
			p.source.Expect("ORDERS", "orders.fired", 1, 1)
			p.source.Publish("orders.late", nats.Header{"Nats-Schedule": {"@at 2200-01-01T00:00:00Z"}, "Nats-Schedule-Target": {"orders.fired"}}, nil)
		})
		requireNone(t, copies, "Nats-Schedule")
	})
	t.Run("direct get and tracing", func(t *testing.T) {
		_, copies := copiesOf(t, orders(), func(p *pair) {
			p.source.Publish("orders.a", nats.Header{
				"Nats-Stream": {"OTHER"}, "Nats-Subject": {"other"}, "Nats-Sequence": {"77"},
				"Nats-Time-Stamp": {"2001-01-01T00:00:00Z"}, "Nats-Last-Sequence": {"76"}, "Nats-Num-Pending": {"1"},
			}, []byte("republished"))
			p.source.Publish("orders.a", nats.Header{"Nats-Trace-Dest": {"traces"}}, []byte("traced"))
			p.source.Publish("orders.a", nats.Header{"Nats-Trace-Only": {"true"}}, []byte("not traced"))
			p.source.Publish("orders.a", nats.Header{"Nats-Required-Api-Level": {"999"}}, []byte("demanding"))
			p.source.Publish("orders.a", nats.Header{"Nats-Request-Info": {"{}"}}, []byte("requested"))
		})
		requireNone(t, copies, "Nats-Stream", "Nats-Subject", "Nats-Sequence", "Nats-Time-Stamp", "Nats-Last-Sequence",
			"Nats-Num-Pending", "Nats-Trace-", "Nats-Required-Api-Level", "Nats-Request-Info")
	})
	t.Run("what the target does not allow", func(t *testing.T) {
		cfg := orders()
		cfg.AllowMsgTTL, cfg.AllowRollup = true, true
		_, copies := copiesOf(t, cfg, func(p *pair) {
			p.target.Stream(batched(orders()))
			p.source.Publish("orders.a", nats.Header{"Nats-TTL": {"1h"}}, []byte("mortal"))
			p.source.Publish("orders.b", nats.Header{"Nats-Rollup": {"sub"}}, []byte("summary"))
		})
		requireNone(t, copies, "Nats-TTL", "Nats-Rollup")
	})
}

func TestHeaderNameThatTheClientRefusesDoesNotStopTheFlow(t *testing.T) {
	_, copies := copiesOf(t, orders(), func(p *pair) {
		conn, err := p.source.Nodes[0].Embedded().InProcessConn()
		natstest.Must(t, err)
		defer conn.Close()
		go func() {
			_, _ = conn.Write([]byte("CONNECT {\"headers\":true,\"verbose\":false}\r\n" +
				"HPUB orders.a 35 39\r\nNATS/1.0\r\nTwo Words: a\r\nKept: b\r\n\r\nbody\r\n"))
		}()
		_, err = conn.Read(make([]byte, 4096))
		natstest.Must(t, err)
		p.source.WaitFor("ORDERS", 1)
		p.fill(1, 1)
	})
	if got := copies[0].Header.Get("Kept"); got != "b" {
		t.Errorf("the other header arrived as %q", got)
	}
}

func TestPublishersMessageIDMovesAsideSoThatAReusedOneIsCopied(t *testing.T) {
	cfg := orders()
	cfg.Duplicates = 100 * time.Millisecond
	_, copies := copiesOf(t, cfg, func(p *pair) {
		p.target.Stream(batched(orders()))
		natstest.Eventually(t, natstest.Patience, "the id to be usable again", func() bool {
			p.source.Publish("orders.a", nats.Header{"Nats-Msg-Id": {"reused"}}, nil)
			return p.source.Count("ORDERS") == 2
		})
	})
	for _, m := range copies {
		if m.Header.Get("Choria-SR-Msg-Id") != "reused" || m.Header.Get("Nats-Msg-Id") == "reused" {
			t.Errorf("a copy has the headers %v", m.Header)
		}
	}
}

func TestKeepMsgIDLeavesItInPlaceAndGoesOnPastDuplicates(t *testing.T) {
	p := ordersPair(t, 0)
	p.target.Stream(batched(orders()))
	p.target.Publish("orders.a", nats.Header{"Nats-Msg-Id": {"a"}}, natstest.Payload(1, 0))
	for i, id := range []string{"a", "b", "c"} {
		p.source.Publish("orders.a", nats.Header{"Nats-Msg-Id": {id}}, natstest.Payload(i+1, 0))
	}
	p.replicate("keep_msg_id: true")
	p.expect(1, 3)
	if got := p.target.Messages("ORDERS", "")[2].Header.Get("Nats-Msg-Id"); got != "c" {
		t.Errorf("Nats-Msg-Id is %q, want c", got)
	}
}

func TestRollupOfAllActsOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	for setting, first := range map[string]int{"rollup_all: false": 1, "rollup_all: true": 2} {
		t.Run(setting, func(t *testing.T) {
			p := newPair(t)
			cfg := orders()
			cfg.AllowRollup = true
			p.source.Stream(cfg)
			p.target.Stream(batched(cfg))
			p.target.Fill("orders.theirs", 1, 1, 0)
			p.source.Publish("orders.new", nats.Header{"Nats-Rollup": {"all"}}, natstest.Payload(2, 0))
			p.fill(3, 3)
			p.replicate(setting)
			p.expect(first, 3)
		})
	}
}
