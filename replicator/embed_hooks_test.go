package replicator_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

func partBody(n, part int) string { return fmt.Sprintf("order %d part %d", n, part) }

// splitter makes n%4 parts of payload n. With move, each goes to a subject outside the source's.
func splitter(move bool) func(connector.Message) []connector.Message {
	return func(m connector.Message) (parts []connector.Message) {
		n := natstest.Number(m.Data)
		for part := 1; part <= n%4; part++ {
			if m.Data = []byte(partBody(n, part)); move {
				m.Subject = fmt.Sprint("lines.", part)
			}
			parts = append(parts, m)
		}
		return parts
	}
}

// expectParts requires every part of payloads 1 to last, once and in order.
func (e *embedding) expectParts(filter string, last int) {
	e.t.Helper()
	var want, got []string
	for n := 1; n <= last; n++ {
		for part := 1; part <= n%4; part++ {
			want = append(want, partBody(n, part))
		}
	}
	e.target.WaitFor("ORDERS", 1)
	e.await("the last part", func() bool {
		got = nil
		e.target.Each("ORDERS", filter, func(m *nats.Msg) { got = append(got, string(m.Data)) })
		return slices.Contains(got, want[len(want)-1])
	})
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			e.t.Fatalf("from message %d the target has %q, want %q", i+1, got[i:min(i+4, len(got))], want[i:min(i+4, len(want))])
		}
	}
}

func TestMapKeepsTheGuaranteeWithinASplitMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		move, slow, crowded, ephemeral bool
		retention                      jetstream.RetentionPolicy
	}{
		"same subject":       {},
		"other subjects":     {move: true},
		"one at a time":      {move: true, slow: true},
		"beside a writer":    {move: true, crowded: true},
		"with no durable":    {move: true, ephemeral: true},
		"from a work queue":  {move: true, retention: jetstream.WorkQueuePolicy},
		"slow, from a queue": {slow: true, retention: jetstream.InterestPolicy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEmbedding(t)
			e.source.DeleteStream("ORDERS")
			e.source.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, Retention: c.retention})
			e.target.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>", "lines.*", "foreign"}})
			wire := &tripwire{server: e.targetServer}
			start := func() (stop func()) {
				cfg := e.config("EAST")
				flow := &cfg.Streams[0]
				flow.TargetServer, flow.FilterSubject, flow.NoTargetCreate, flow.Ephemeral = wire, "orders.new", c.slow, c.ephemeral
				r, stop := e.run(cfg, withHooks(replicator.Hooks{Map: splitter(c.move)}))
				e.await("the flow to start", func() bool { return r.Status().Flows[0].State == replicator.Copying || wire.isBroken() })
				return stop
			}

			// The second breaks the message that the first did, and the last is a message's end.
			cuts := []struct {
				n, part int
				restart bool
			}{{3, 1, false}, {3, 2, true}, {50, 1, true}, {103, 2, false}, {107, 1, true}, {151, 3, true}}
			wire.mend([]byte(partBody(cuts[0].n, cuts[0].part)))
			stop := start()
			e.source.Fill("orders.new", 1, 203, 20)
			for i, cut := range cuts {
				e.await("the link to break after "+partBody(cut.n, cut.part), wire.isBroken)
				if c.crowded {
					e.target.Fill("foreign", 1, 600, 20)
				}
				if cut.restart {
					stop()
				}
				var next []byte
				if i+1 < len(cuts) {
					next = []byte(partBody(cuts[i+1].n, cuts[i+1].part))
				}
				if wire.mend(next); cut.restart {
					stop = start()
				}
			}
			e.expectParts(map[bool]string{false: "orders.new", true: "lines.*"}[c.move], 203)
		})
	}
}

func TestMapTeachesACreatedTargetItsSubjects(t *testing.T) {
	t.Parallel()
	e := newEmbedding(t)
	e.source.Fill("orders.new", 1, 51, 20)
	e.run(e.config("EAST"), withHooks(replicator.Hooks{Map: splitter(true)}))
	e.expectParts("", 51)
}

func TestMapSeesTheSourceSubjectAndItsResultsAreMapped(t *testing.T) {
	t.Parallel()
	e := newEmbedding(t)
	cfg := e.config("EAST")
	cfg.Streams[0].TargetSubjectPrefix = "east"
	e.run(cfg, withHooks(replicator.Hooks{Map: func(m connector.Message) []connector.Message {
		return []connector.Message{m, {Subject: m.Subject + ".audit", Header: connector.Header{"Was": {m.Header.Get("Kind")}}}}
	}}))
	e.source.Publish("orders.new", nats.Header{"Kind": {"rush"}}, []byte("body"))
	e.target.WaitFor("ORDERS", 2)

	var got []string
	e.target.Each("ORDERS", "", func(m *nats.Msg) {
		got = append(got, fmt.Sprintf("%s|%s|%s|%s|%.18s", m.Subject, m.Data, m.Header.Get("Kind"), m.Header.Get("Was"), m.Header.Get("Choria-SR-Source")))
	})
	if want := []string{"east.orders.new|body|rush||ORDERS 1 EAST EAST", "east.orders.new.audit|||rush|ORDERS 1 EAST EAST"}; !slices.Equal(got, want) {
		t.Errorf("the target has %q, want %q", got, want)
	}
}

func TestResultHearsEachFateInOrder(t *testing.T) {
	t.Parallel()
	e := newEmbedding(t)
	e.target.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, MaxMsgSize: 500})
	e.source.Fill("orders.new", 1, 4, 20)
	e.source.Fill("orders.large", 5, 5, 1000)
	e.source.Fill("orders.new", 9, 9, 20)

	var mu sync.Mutex
	var heard []string
	cfg := e.config("EAST")
	cfg.Streams[0].OnError, cfg.Streams[0].DeadLetter = config.SetAside, &config.DeadLetter{File: filepath.Join(t.TempDir(), "dead.jsonl")}
	r, stop := e.run(cfg, withHooks(replicator.Hooks{
		Map: func(m connector.Message) []connector.Message {
			if m.Subject == "orders.large" {
				return []connector.Message{m}
			}
			return splitter(false)(m)
		},
		Result: func(r replicator.Result) {
			mu.Lock()
			defer mu.Unlock()
			heard = append(heard, fmt.Sprintf("%d.%d %s %t", r.Message.Position.Seq, r.Message.Part, r.Outcome, r.Err != nil))
		},
	}))
	e.await("the last message", func() bool { return r.Status().Flows[0].Sequence == 6 })
	stop()

	want := []string{
		"1.0 copied false", "2.1 copied false", "2.2 copied false", "3.1 copied false", "3.2 copied false", "3.3 copied false",
		"4.0 skipped false", "5.0 set aside true", "6.0 copied false",
	}
	if !slices.Equal(heard, want) {
		t.Errorf("heard %q, want %q", heard, want)
	}
	if flow := r.Status().Flows[0]; flow.Copied != 7 || flow.Skipped != 1 || flow.DeadLetters != 1 || flow.State != replicator.Stopped {
		t.Errorf("status %+v", flow)
	}
}

// A program may well look at the status from inside a hook.
func TestHooksMayAskForTheStatus(t *testing.T) {
	t.Parallel()
	e := newEmbedding(t)
	var r *replicator.Replicator
	var starting, mapping, hearing replicator.Status
	r, err := replicator.New(e.config("EAST"), replicator.Options{Once: &replicator.Once{}, Hooks: func(config.Flow) replicator.Hooks {
		starting = r.Status()
		return replicator.Hooks{
			Map:    func(m connector.Message) []connector.Message { mapping = r.Status(); return []connector.Message{m} },
			Result: func(replicator.Result) { hearing = r.Status() },
		}
	}})
	natstest.Must(t, err)
	e.source.Fill("orders.new", 1, 1, 20)
	natstest.Must(t, r.Run(t.Context()))
	if len(starting.Flows) != 1 || len(mapping.Flows) != 1 || len(hearing.Flows) != 1 {
		t.Errorf("Hooks saw %+v, Map %+v, and Result %+v", starting, mapping, hearing)
	}
}
