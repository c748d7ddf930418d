package advisor

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/nats/subjects"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// adviceStream has the shortest duplicate window there is, so that it hides no repeat.
func adviceStream(listens ...string) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "ADVICE", Subjects: listens, Duplicates: 100 * time.Millisecond}
}

func newTable() *idtrack.Table {
	return idtrack.NewTable(idtrack.Rules{Warn: 20 * time.Second, Forget: time.Minute, MaxSenders: 1 << 20, MaxEvents: 1 << 20})
}

// liveAndDie gives each sender a new, a timeout and an expire, all in the past.
func liveAndDie(names ...string) *idtrack.Table {
	table, start := newTable(), idtrack.At(time.Now().Add(-2*time.Minute))
	for _, name := range names {
		table.Observe(idtrack.Sighting{Name: name, At: start})
	}
	table.Advance(start.Add(time.Minute))
	return table
}

func fleet(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("n", i)
	}
	return names
}

type running struct {
	stop                       func()
	published, failed, dropped atomic.Int64
}

func start(t *testing.T, url string, table *idtrack.Table, reliable bool) *running {
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	natstest.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var done sync.WaitGroup
	r := &running{stop: func() { cancel(); done.Wait(); conn.Close() }}
	a := New(table, Options{
		Conn: conn, Site: "EAST", Stream: "DATA", Flow: "EAST", InspectField: "sender", Subject: "advice.%s.%v", Reliable: reliable,
		Logger:    slog.New(slog.NewTextHandler(t.Output(), nil)),
		Published: func(idtrack.Kind) { r.published.Add(1) }, Failed: func(idtrack.Kind) { r.failed.Add(1) },
		Dropped: func() { r.dropped.Add(1) },
	})
	done.Go(func() { a.Run(ctx) })
	t.Cleanup(r.stop)
	return r
}

func awaitDelivery(t *testing.T, table *idtrack.Table) {
	t.Helper()
	natstest.Eventually(t, natstest.Patience, "delivery", func() bool { return table.Stats().Undelivered == 0 })
}

func requireStories(t *testing.T, site *natstest.Site, names []string, want string) {
	t.Helper()
	stories := map[string]string{}
	site.Each("ADVICE", "advice.*.>", func(msg *nats.Msg) {
		a, err := Parse(msg.Data)
		if err != nil || msg.Header.Get(jetstream.MsgIDHeader) != a.EventID {
			t.Fatalf("%v %s: %v", msg.Header, msg.Data, err)
		}
		stories[a.Value] += " " + a.Event
	})
	for _, name := range names {
		if stories[name] != " "+want {
			t.Fatalf("%.40q has:%s", name, stories[name])
		}
	}
}

func TestTheBodyKeepsItsFormat(t *testing.T) {
	a := New(nil, Options{Site: "EAST", Stream: "DATA", Flow: "EAST", InspectField: "sender"})
	e := idtrack.Event{Name: "n2", Kind: idtrack.Timeout, Seen: 1798870432e9, At: 1798870453e9}
	const want = `{"protocol":"io.choria.sr.v2.age_advisory","event_id":"3OJnHwPz2MB2DgixBQA8H8zd4Aw","inspect_field":"sender",` +
		`"age":21,"seen":1798870432,"replicator":"EAST","timestamp":1798870453,"event":"timeout","value":"n2"}`
	if got := string(a.body(e, a.eventID(e))); got != want {
		t.Fatal(got)
	}

	ids := map[string]bool{a.eventID(e).String(): true, New(nil, Options{Site: "EAST", Stream: "DATA", Flow: "other"}).eventID(e).String(): true}
	for _, other := range []idtrack.Event{{Name: "n3", Kind: e.Kind, At: e.At}, {Name: "n2", Kind: idtrack.Expire, At: e.At}, {Name: "n2", Kind: e.Kind, At: e.At + 1}} {
		ids[a.eventID(other).String()] = true
	}
	if len(ids) != 5 {
		t.Fatalf("five different events have the ids %v", ids)
	}
}

func awkwardNames() []string {
	return []string{"n1.example.net", "a b", "*", ">", "a..b", ".", "x.", "%s%v", "a\r\nPUB x 0", "né\u00a0\x00", strings.Repeat("é.", 5000), strings.Repeat("é.", 5001)}
}

func FuzzSubject(f *testing.F) {
	for _, name := range awkwardNames() {
		f.Add(name[:min(len(name), maxNameInSubject+1)], true) // longer ones take the fuzzer minutes to minimise
	}
	f.Fuzz(func(t *testing.T, name string, dotted bool) {
		for _, template := range []string{"advice.%s.%v", "a.x%vy.%s", "plain"} {
			got := subject(template, idtrack.Event{Name: name}, dotted)
			if !subjects.Literal(got) || len(got) > 600 || !subjects.Match(pattern(template), got) {
				t.Fatalf("%s gives %q", template, got)
			}
		}
	})
}

func TestAnyNameIsDelivered(t *testing.T) {
	t.Parallel()
	for listens, want := range map[string]string{"advice.>": "advice.new.n1.example.net", "advice.*.*": "advice.new.n1%2Eexample%2Enet"} {
		site := natstest.Server(t)
		site.Stream(adviceStream(listens))
		table := liveAndDie(awkwardNames()...)
		start(t, site.URL(), table, true)
		awaitDelivery(t, table)
		requireStories(t, site, awkwardNames(), "new timeout expire")
		if got := site.Messages("ADVICE", "")[0].Subject; got != want {
			t.Errorf("on %s: %s", listens, got)
		}
	}
}

func TestPlainAdvisoriesNeedNoStream(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	sub, err := site.Conn.SubscribeSync("advice.>")
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	start(t, site.URL(), liveAndDie("n1"), false)
	for _, want := range []string{"advice.new.n1", "advice.timeout.n1", "advice.expire.n1"} {
		if msg, err := sub.NextMsg(natstest.Patience); err != nil || msg.Subject != want || msg.Reply != "" {
			t.Fatalf("%+v, %v; want %s", msg, err, want)
		}
	}
}

func TestAMissingStreamOnlyDelays(t *testing.T) {
	t.Parallel()
	site, names := natstest.Server(t), fleet(50)
	table := liveAndDie(names...)
	r := start(t, site.URL(), table, true)
	natstest.Eventually(t, natstest.Patience, "a failure", func() bool { return r.failed.Load() > 0 })
	site.Stream(adviceStream("advice.>"))
	awaitDelivery(t, table)
	requireStories(t, site, names, "new timeout expire")
}

// The successor's table is from before anything was delivered, and the stream has forgotten the ids.
func TestASuccessorRepeatsNothingAfterTheDuplicateWindow(t *testing.T) {
	t.Parallel()
	site, names := natstest.Server(t), fleet(3000)
	site.Stream(adviceStream("advice.>"))
	site.Publish("advice.junk", nats.Header{"Status": {"404"}}, nil)
	table, standby := liveAndDie(names...), newTable()
	standby.Adopt(table.Snapshot())
	first := start(t, site.URL(), table, true)
	natstest.Eventually(t, natstest.Patience, "some advisories", func() bool { return first.published.Load() > 1000 })
	first.stop()
	for range 2 { // a probe's id is forgotten after those that came before it
		natstest.Eventually(t, natstest.Patience, "the duplicate window to pass", func() bool {
			ack, err := site.JS.Publish(t.Context(), "advice.probe", nil, jetstream.WithMsgID("probe"))
			return err == nil && !ack.Duplicate
		})
	}

	start(t, site.URL(), standby, true)
	awaitDelivery(t, standby)
	requireStories(t, site, names, "new timeout expire")
}

func TestLostAnswersRepeatNothing(t *testing.T) {
	t.Parallel()
	site, names := natstest.Server(t), fleet(200)
	site.Stream(adviceStream("advice.>"))
	link := site.Link(200 * time.Millisecond)
	table := liveAndDie(names...)
	start(t, link.URL(), table, true)
	site.WaitFor("ADVICE", 1)
	link.Cut()
	awaitDelivery(t, table)
	requireStories(t, site, names, "new timeout expire")
}

func TestAnAdvisoryThatCanNeverBeStoredHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	stream := adviceStream("advice.timeout.>", "advice.expire.>")
	stream.MaxMsgSize = 1000
	site.Stream(stream)
	table := liveAndDie(strings.Repeat("x", 2000), "n1")
	r := start(t, site.URL(), table, true)
	awaitDelivery(t, table)
	requireStories(t, site, []string{"n1"}, "timeout expire")
	if r.failed.Load() != 4 || r.dropped.Load() != 4 || r.published.Load() != 2 {
		t.Errorf("%d failed, %d dropped and %d published", r.failed.Load(), r.dropped.Load(), r.published.Load())
	}
}

func TestAStreamThatCannotBeReadStillGetsThem(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Client(nats.UserInfo("admin", "a")), natstest.Config(
		`authorization { users: [{user: admin, password: a}, {user: sr, password: s, permissions: {publish: "advice.>"}}] }`))
	site.Stream(adviceStream("advice.>"))
	table := liveAndDie("n1")
	start(t, "nats://sr:s@"+site.Nodes[0].Addr, table, true)
	awaitDelivery(t, table)
	requireStories(t, site, []string{"n1"}, "new timeout expire")
}

func TestAStreamThatMayNotBePulledFromStillGetsThem(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Client(nats.UserInfo("admin", "a")), natstest.Config(
		`authorization { users: [{user: admin, password: a}, {user: sr, password: s, permissions: {publish: {deny: "$JS.API.CONSUMER.MSG.NEXT.>"}}}] }`))
	site.Stream(adviceStream("advice.>"))
	site.Publish("advice.junk", nil, nil)
	table := liveAndDie("n1")
	start(t, "nats://sr:s@"+site.Nodes[0].Addr, table, true)
	awaitDelivery(t, table)
	requireStories(t, site, []string{"n1"}, "new timeout expire")
}
