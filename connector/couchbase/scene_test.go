package couchbase

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// scene is a flow from a bucket of the stand-in.
type scene struct {
	*testing.T
	cluster *couchbasetest.Cluster
	bucket  *couchbasetest.Bucket
	// meta has the checkpoints.
	meta     *couchbasetest.Bucket
	url      string
	settings Settings
	env      connector.Env
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	cluster := couchbasetest.StartSmall(t, 3)
	bucket := cluster.Bucket("shop")
	return &scene{
		T: t, cluster: cluster, bucket: bucket, meta: cluster.Bucket("meta"), url: bucket.URL(),
		settings: Settings{Checkpoint: Keyspace{Bucket: "meta"}}, env: connectortest.SourceEnv(t),
	}
}

// useFiles keeps the checkpoints where they are by default.
func (s *scene) useFiles() {
	s.settings.Checkpoint, s.env.StateStore = Keyspace{}, filepath.Join(s.TempDir(), "new")
}

func newSource(t testing.TB, url string, settings Settings, env connector.Env) *source {
	t.Helper()
	env.Flow.SourceURL, env.Metrics = url, prometheus.NewRegistry()
	settings.Validate(&env.Flow, func(key, format string, args ...any) { t.Fatalf(key+" "+format, args...) })
	made, err := settings.NewSource(env)
	natstest.Must(t, err)
	return made.(*source)
}

func (s *scene) source() *source { return newSource(s, s.url, s.settings, s.env) }

func (s *scene) open() *connectortest.Reading { return connectortest.OpenSource(s, s.source()) }

// drain runs the flow once.
func (s *scene) drain() []*connector.Message {
	s.Helper()
	env := s.env
	env.Once = true
	return connectortest.ReadOnce(s, newSource(s, s.url, s.settings, env))
}

// describe gives "key=body" for each message, or "key deleted".
func describe(msgs []*connector.Message) (lines []string) {
	for _, m := range msgs {
		if m.Op == connector.Delete {
			lines = append(lines, m.Key+" deleted")
		} else {
			lines = append(lines, m.Key+"="+string(m.Data))
		}
	}
	return lines
}

// expect compares messages with their descriptions, in any order.
func (s *scene) expect(msgs []*connector.Message, want ...string) {
	s.Helper()
	s.expectLines(describe(msgs), want...)
}

func (s *scene) expectLines(got []string, want ...string) {
	s.Helper()
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.Fatalf("read %.100q, want %.100q", got, want)
	}
}

// expectNothing reads for a moment, in which nothing may come.
func (s *scene) expectNothing(r *connectortest.Reading) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), 400*time.Millisecond)
	defer cancel()
	if msgs, err := r.Read(ctx); !errors.Is(err, context.DeadlineExceeded) {
		s.Fatalf("read %+v, %v", msgs, err)
	}
}

// expectFatal opens the flow and reads until it stops.
func (s *scene) expectFatal(text string) {
	s.Helper()
	r, err := s.source().Open(s.Context())
	if err == nil {
		defer r.Close(s.Context())
	}
	ctx, cancel := context.WithTimeout(s.Context(), natstest.Patience)
	defer cancel()
	for err == nil {
		_, err = r.Read(ctx)
	}
	if !errors.Is(err, connector.ErrFatal) || !strings.Contains(err.Error(), text) {
		s.Fatalf("the flow ended with %v, want a fatal error with %q", err, text)
	}
}

func (s *scene) await(what string, holds func() bool) {
	s.Helper()
	natstest.Eventually(s, natstest.Patience, what, holds)
}

func rollbacks(r *connectortest.Reading) int {
	return int(testutil.ToFloat64(r.Reader.(*reader).rollbacks))
}

// inOrder returns keys of vBucket 0, which come in the order of their writes.
func inOrder(names ...string) (keys []string) {
	for _, name := range names {
		keys = append(keys, couchbasetest.KeyIn(0, name))
	}
	return keys
}
