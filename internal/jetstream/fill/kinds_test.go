package fill

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestMirrorsAndSourcesGoOnWithoutARepeat(t *testing.T) {
	t.Parallel()
	testOrigins(t, nil, nil)
}

func testOrigins(t *testing.T, from, to []natstest.Option) {
	for _, servers := range []int{1, 3} {
		t.Run(fmt.Sprint(servers, " servers"), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, natstest.Server(t, from...), natstest.Cluster(t, servers, to...))
			s.from.Stream(js.StreamConfig{Name: "ORIGIN", Subjects: []string{"a", "b"}})
			s.from.Stream(js.StreamConfig{Name: "MIRROR", Mirror: &js.StreamSource{Name: "ORIGIN"}})
			s.from.Stream(js.StreamConfig{Name: "SOURCED", Sources: []*js.StreamSource{{Name: "ORIGIN"}}})
			s.from.Fill("a", 1, 10, 10)
			s.from.WaitFor("MIRROR", 10)
			s.from.WaitFor("SOURCED", 10)
			for _, name := range []string{"ORIGIN", "MIRROR", "SOURCED"} {
				s.fill(name)
			}
			s.to.Fill("a", 11, 11, 10)
			s.to.Expect("MIRROR", "", 1, 11)
			s.to.Expect("SOURCED", "", 1, 11)
		})
	}
}

func TestAPlaceInAnOriginOutlivesItsMessages(t *testing.T) {
	t.Parallel()
	for _, servers := range []int{1, 3} {
		s := newScene(t, natstest.Server(t), natstest.Cluster(t, servers))
		s.from.Stream(js.StreamConfig{Name: "ORIGIN", Subjects: []string{"a", "b"}})
		drained := s.from.Stream(js.StreamConfig{Name: "DRAINED", Sources: []*js.StreamSource{
			{Name: "ORIGIN", FilterSubject: "a"},
			{Name: "ORIGIN", SubjectTransforms: []js.SubjectTransformConfig{{Source: "b", Destination: "c"}}},
		}})
		s.from.Fill("a", 1, 5, 10)
		s.from.Fill("b", 1, 5, 10)
		s.from.WaitFor("DRAINED", 10)
		natstest.Must(t, drained.Purge(t.Context()))
		s.fill("ORIGIN")

		err := s.job("DRAINED", func(cfg *js.StreamConfig) { cfg.Storage = js.MemoryStorage }).Run(t.Context())
		if err == nil || !strings.Contains(err.Error(), "latest message from ORIGIN") {
			t.Fatalf("a fill that cannot keep the place gives %v", err)
		}
		s.expectNoStream("DRAINED")

		s.fill("DRAINED")
		s.to.Fill("a", 6, 6, 10)
		s.to.Expect("DRAINED", "a", 6, 6)
		if servers > 1 {
			s.to.StepDown("DRAINED")
		}
		s.to.Fill("b", 6, 6, 10)
		s.to.Expect("DRAINED", "c", 6, 6)
	}
}

// joinedSites are two domains with a leaf connection.
func joinedSites(t *testing.T) (hub, edge *natstest.Site) {
	leaf := natstest.FreeAddr(t)
	hub = natstest.Server(t, natstest.Named("hub"), natstest.JetStream("domain: hub"), natstest.Config(fmt.Sprintf("leafnodes { listen: %q }", leaf)))
	edge = natstest.Server(t, natstest.JetStream("domain: edge"), natstest.Config(fmt.Sprintf(`leafnodes { remotes: [{url: "nats://%s"}] }`, leaf)))
	for site, other := range map[*natstest.Site]string{hub: "edge", edge: "hub"} {
		natstest.Retry(t, "the leaf connection", func(ctx context.Context) error {
			_, err := site.Conn.RequestWithContext(ctx, "$JS."+other+".API.INFO", nil)
			return err
		})
	}
	return hub, edge
}

func TestAnOriginsKeyIsTheServers(t *testing.T) {
	t.Parallel()
	hub, site := joinedSites(t)
	s := newScene(t, site, site)
	hub.Stream(js.StreamConfig{Name: "ORIGIN", Subjects: []string{"a"}})
	hub.Fill("a", 1, 3, 10)
	site.Stream(js.StreamConfig{Name: "SOURCED", Sources: []*js.StreamSource{{Name: "ORIGIN", Domain: "hub"}}})
	site.WaitFor("SOURCED", 3)
	found, err := readOrigins(t.Context(), s.api(site.URL(), "SOURCED"), 3)
	natstest.Must(t, err)
	found.carry(site.Raw("SOURCED", 3).Header)
	for key, place := range found.places {
		if place != 3 || found.shown[key] != 3 {
			t.Errorf("%q has the place %d, and the messages show %v", key, place, found.shown)
		}
	}
}

func TestFillAcrossDomains(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"beside the source", "beside the target"} {
		t.Run(where, func(t *testing.T) {
			hub, edge := joinedSites(t)
			s := newScene(t, hub, edge)
			if where == "beside the source" {
				s.toURL = hub.URL() + "?domain=edge"
			} else {
				s.fromURL = edge.URL() + "?domain=hub"
			}
			s.backlog(js.StreamConfig{})
			s.fill("S", func(cfg *js.StreamConfig) { cfg.Subjects = []string{"other"} })
			s.expectBacklog()
		})
	}
}

func TestCountersAndSchedulesGoOn(t *testing.T) {
	t.Parallel()
	for _, storage := range []js.StorageType{js.FileStorage, js.MemoryStorage} {
		t.Run(storage.String(), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, natstest.Server(t), natstest.Server(t))
			s.from.Stream(js.StreamConfig{Name: "COUNTER", Subjects: []string{"n"}, AllowMsgCounter: true, Storage: storage})
			s.from.Publish("n", nats.Header{"Nats-Incr": {"+40"}}, nil)
			s.fill("COUNTER")
			s.to.Publish("n", nats.Header{"Nats-Incr": {"+2"}}, nil)
			if got := string(s.to.Raw("COUNTER", 2).Data); got != `{"val":"42"}` {
				t.Errorf("the counter is %s", got)
			}

			s.from.Stream(js.StreamConfig{Name: "LATER", Subjects: []string{"later.>"}, AllowMsgSchedules: true, Storage: storage})
			due := "@at " + time.Now().Add(3*time.Second).UTC().Format(time.RFC3339)
			s.from.Publish("later.plan", nats.Header{"Nats-Schedule": {due}, "Nats-Schedule-Target": {"later.done"}}, natstest.Payload(1, 10))
			s.fill("LATER")
			s.to.Expect("LATER", "later.done", 1, 1)
		})
	}
}
