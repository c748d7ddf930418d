package deadletter

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func subjectFlow(t *testing.T, url string) (*config.Flow, *natsconn.Pool) {
	pool := natsconn.NewPool("test", nil)
	t.Cleanup(pool.Close)
	return &config.Flow{Name: "P1", Stream: "DATA", SourceURL: url, DeadLetter: &config.DeadLetter{Subject: "dead.data"}}, pool
}

func deadStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}}
}

type otherSource struct{}

func (otherSource) Validate(*config.Flow, config.Report) {}

func TestARepeatedLetterIsStoredOnce(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	site.Stream(deadStream())
	// With a source that is not NATS, letters go to the target's servers.
	flow, pool := subjectFlow(t, "")
	flow.SourceSettings, flow.TargetURL = otherSource{}, site.URL()
	if found, err := numbers(t, flow, pool); err != nil || len(found) > 0 {
		t.Fatalf("before the first letter: %v, %v", found, err)
	}
	for _, n := range []int{1, 2, 1, 2} {
		natstest.Must(t, NewSink(flow, pool).Put(t.Context(), letter(flow, n, 30)))
	}
	site.Publish("dead.other", nil, []byte("not ours"))
	expect(t, flow, pool, 2)
	if count := site.Count("DEAD"); count != 3 {
		t.Errorf("the stream holds %d messages", count)
	}
}

func TestLargeLettersGoInPieces(t *testing.T) {
	t.Parallel()
	for name, tune := range map[string]func(*jetstream.StreamConfig){
		"max_payload":  func(*jetstream.StreamConfig) {},
		"max_msg_size": func(c *jetstream.StreamConfig) { c.MaxMsgSize = 10 << 10 },
		"work queue":   func(c *jetstream.StreamConfig) { c.Retention = jetstream.WorkQueuePolicy },
	} {
		t.Run(name, func(t *testing.T) {
			site, cfg := natstest.Server(t, natstest.Config("max_payload: 65536")), deadStream()
			tune(&cfg)
			site.Stream(cfg)
			flow, pool := subjectFlow(t, site.URL())
			// What a crash between two pieces leaves.
			site.Publish("dead.data", nats.Header{pieceHeader: {"abandoned 1 2"}}, []byte(`{"version":1,`))
			for _, n := range []int{1, 1, 2} {
				natstest.Must(t, NewSink(flow, pool).Put(t.Context(), letter(flow, n, 64<<10)))
			}
			expect(t, flow, pool, 2)
			expect(t, flow, pool, 2) // reading took nothing
		})
	}
}

func TestAnUnfitStreamHoldsTheFlow(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	flow, pool := subjectFlow(t, site.URL())
	sink := NewSink(flow, pool)
	refused := func(words string) {
		t.Helper()
		if err := sink.Put(t.Context(), letter(flow, 1, 3000)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	refused("no stream captures")
	for words, cfg := range map[string]jetstream.StreamConfig{
		"which this flow copies": {Name: "DATA"},
		"interest":               {Name: "DEAD", Retention: jetstream.InterestPolicy},
		"maximum bytes":          {Name: "DEAD", MaxBytes: 1000, Discard: jetstream.DiscardNew},
	} {
		cfg.Subjects = []string{"dead.>"}
		site.Stream(cfg)
		refused(words)
		if count := site.Count(cfg.Name); count > 0 {
			t.Errorf("%s holds %d messages", cfg.Name, count)
		}
		site.DeleteStream(cfg.Name)
	}

	// The source may hold letters that the flow does not select.
	site.Stream(jetstream.StreamConfig{Name: "DATA", Subjects: []string{"data.>", "dead.>"}})
	flow.FilterSubject = "data.>"
	natstest.Must(t, NewSink(flow, pool).Put(t.Context(), letter(flow, 1, 30)))
	expect(t, flow, pool, 1)
}

func TestAnAccountThatMayOnlyPublish(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Client(nats.UserInfo("admin", "pw")), natstest.Config(`authorization { users: [
		{user: admin, password: pw}, {user: narrow, password: pw, permissions: {publish: "dead.>"}}
	]}`))
	site.Stream(deadStream())
	flow, pool := subjectFlow(t, "narrow:pw@"+site.Nodes[0].Addr)
	natstest.Must(t, NewSink(flow, pool).Put(t.Context(), letter(flow, 1, 30)))
	flow.SourceURL = "admin:pw@" + site.Nodes[0].Addr
	expect(t, flow, pool, 1)
}
