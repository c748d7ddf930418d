package consumers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// scene is a stream S on two sites, which a test fills alike.
type scene struct {
	*Follower
	t              *testing.T
	source, target *natstest.Site
	pool           *natsconn.Pool
}

func newScene(t *testing.T, source, target *natstest.Site, retention js.RetentionPolicy) *scene {
	pool := natsconn.NewPool("test", nil)
	t.Cleanup(pool.Close)
	s := &scene{t: t, source: source, target: target, pool: pool}
	for _, site := range []*natstest.Site{source, target} {
		site.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Retention: retention, Replicas: len(site.Nodes)})
	}
	s.Follower = &Follower{Source: s.open(source), Target: s.open(target)}
	return s
}

func (s *scene) open(site *natstest.Site) jsapi.Stream {
	conn, err := s.pool.Get(s.t.Context(), config.Endpoint{URL: site.URL()})
	natstest.Must(s.t, err)
	return jsapi.Stream{Conn: conn, Name: "S"}
}

func (s *scene) restartTarget() {
	s.target.Stop()
	s.target.Start()
	natstest.Retry(s.t, "connecting again", func(ctx context.Context) error {
		s.Target = s.open(s.target)
		_, err := s.Target.Info(ctx)
		return err
	})
}

// fill stores a message on s.<letter> for each letter, on the sites or else on both.
func (s *scene) fill(letters string, sites ...*natstest.Site) {
	if len(sites) == 0 {
		sites = []*natstest.Site{s.source, s.target}
	}
	for _, site := range sites {
		for _, letter := range letters {
			site.Publish("s."+string(letter), nil, nil)
		}
	}
}

func (s *scene) declare(site *natstest.Site, configs ...js.ConsumerConfig) {
	s.t.Helper()
	for _, cfg := range configs {
		if _, err := site.JS.CreateOrUpdateConsumer(s.t.Context(), "S", cfg); err != nil {
			s.t.Fatalf("declaring %s: %v", cfg.Durable, err)
		}
	}
}

// take fetches count messages, and acknowledges all but some sequences.
func (s *scene) take(site *natstest.Site, name string, count int, except ...uint64) (seqs []uint64) {
	s.t.Helper()
	consumer, err := site.JS.Consumer(s.t.Context(), "S", name)
	natstest.Must(s.t, err)
	for range count {
		m, err := consumer.Next()
		natstest.Must(s.t, err)
		meta, err := m.Metadata()
		natstest.Must(s.t, err)
		seqs = append(seqs, meta.Sequence.Stream)
		if !slices.Contains(except, meta.Sequence.Stream) && consumer.CachedInfo().Config.AckPolicy != js.AckNonePolicy {
			natstest.Must(s.t, m.DoubleAck(s.t.Context()))
		}
	}
	return seqs
}

func (s *scene) goesOnWith(name string, want ...uint64) {
	s.t.Helper()
	if got := s.take(s.target, name, len(want)); !slices.Equal(got, want) {
		s.t.Errorf("consumer %s got %v, want %v", name, got, want)
	}
}

// sync requires one warning for each text, in the order of the consumers' names.
func (s *scene) sync(texts ...string) {
	s.t.Helper()
	warnings := s.untilDone(func() ([]string, error) { return s.Sync(s.t.Context(), s.source.Info("S"), s.target.Info("S")) })
	if !slices.EqualFunc(warnings, texts, strings.Contains) {
		s.t.Fatalf("the warnings are %q, want %q", warnings, texts)
	}
}

func (s *scene) finish(states map[string]State) []string {
	s.t.Helper()
	known := func(context.Context) (map[string]State, error) { return states, nil }
	return s.untilDone(func() ([]string, error) {
		return s.Finish(s.t.Context(), s.source.Info("S"), s.target.Info("S"), known)
	})
}

// untilDone repeats a round as a flow does. Only a cluster may fail one, since its new consumers have to elect a leader and get a route.
func (s *scene) untilDone(round func() ([]string, error)) (warnings []string) {
	s.t.Helper()
	natstest.Retry(s.t, "placing the consumers", func(context.Context) (err error) {
		warnings, err = round()
		if len(s.target.Nodes) == 1 && !errors.Is(err, ErrUnfinished) {
			natstest.Must(s.t, err)
		}
		return err
	})
	return warnings
}

// onReplica gives nil if there is no such consumer.
func (s *scene) onReplica(name string) *js.ConsumerInfo {
	s.t.Helper()
	c, err := s.Target.Consumer(s.t.Context(), name)
	natstest.Must(s.t, err)
	return c
}
