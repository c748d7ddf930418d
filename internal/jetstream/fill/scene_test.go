package fill

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"testing"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// scene is a source and a target.
type scene struct {
	t        *testing.T
	from, to *natstest.Site
	// fromURL and toURL are how a job reaches them.
	fromURL, toURL string
	pool           *natsconn.Pool
}

func newScene(t *testing.T, from, to *natstest.Site) *scene {
	pool := natsconn.NewPool("fill", nil)
	t.Cleanup(pool.Close)
	return &scene{t: t, from: from, to: to, fromURL: from.URL(), toURL: to.URL(), pool: pool}
}

func (s *scene) api(url, stream string) jsapi.Stream {
	s.t.Helper()
	conn, err := s.pool.Get(s.t.Context(), config.Endpoint{URL: url})
	natstest.Must(s.t, err)
	s.t.Cleanup(conn.Release)
	return jsapi.Stream{Conn: conn, Name: stream}
}

// job fills a stream with the source's configuration, after edits.
func (s *scene) job(stream string, edits ...func(*js.StreamConfig)) Job {
	s.t.Helper()
	info := s.from.Info(stream)
	cfg := info.Config
	cfg.Metadata, cfg.Replicas = nil, len(s.to.Nodes)
	for _, edit := range edits {
		edit(&cfg)
	}
	raw, err := json.Marshal(cfg)
	natstest.Must(s.t, err)
	return Job{
		Source: s.api(s.fromURL, stream), Target: s.api(s.toURL, stream), SourceInfo: info, Config: raw,
		Consumer: func(original json.RawMessage) (json.RawMessage, bool) { return original, true },
	}
}

func (s *scene) fill(stream string, edits ...func(*js.StreamConfig)) {
	s.t.Helper()
	natstest.Must(s.t, s.job(stream, edits...).Run(s.t.Context()))
}

// expectSame compares every message, with its time and the bytes of its header.
func (s *scene) expectSame(stream string) {
	s.t.Helper()
	s.to.ExpectSame(s.from, stream)
	want, got := s.from.Info(stream).State, s.to.Info(stream).State
	if want.Msgs > 0 && got.FirstSeq != want.FirstSeq {
		s.t.Fatalf("%s starts at %d, want %d", stream, got.FirstSeq, want.FirstSeq)
	}
	source := s.api(s.from.URL(), stream)
	for seq := uint64(1); ; seq++ {
		original, err := source.Next(s.t.Context(), "", seq)
		natstest.Must(s.t, err)
		if original == nil {
			return
		}
		seq = original.Position.Seq
		if copied := s.to.Raw(stream, int(seq)); !copied.Time.Equal(original.Time) || !bytes.Equal(copied.Header, original.RawHeader) {
			s.t.Fatalf("%s %d has %v %q, want %v %q", stream, seq, copied.Time, copied.Header, original.Time, original.RawHeader)
		}
	}
}

func (s *scene) restartTarget() {
	s.to.Stop()
	s.to.Start()
}

func (s *scene) isAtLeast(site *natstest.Site, minor int) bool {
	has, err := releaseBehind(s.t.Context(), s.api(site.URL(), "").Conn)
	natstest.Must(s.t, err)
	return has.minor >= minor
}

func (s *scene) expectNoStream(stream string) {
	s.t.Helper()
	natstest.Eventually(s.t, natstest.Patience, "no stream to be left", func() bool {
		_, err := s.to.JS.Stream(s.t.Context(), stream)
		return errors.Is(err, js.ErrStreamNotFound)
	})
}

// consumer makes one at the source.
func (s *scene) consumer(stream string, cfg js.ConsumerConfig) js.Consumer {
	s.t.Helper()
	c, err := s.from.JS.CreateConsumer(s.t.Context(), stream, cfg)
	natstest.Must(s.t, err)
	return c
}

func (s *scene) acknowledge(c js.Consumer, count int) {
	s.t.Helper()
	for range count {
		m, err := c.Next()
		natstest.Must(s.t, err)
		natstest.Must(s.t, m.DoubleAck(s.t.Context()))
	}
}

// expectNext takes one message from a consumer at the target.
func (s *scene) expectNext(stream, consumer string, seq uint64) {
	s.t.Helper()
	var m js.Msg
	natstest.Retry(s.t, "a message for "+consumer, func(ctx context.Context) error {
		c, err := s.to.JS.Consumer(ctx, stream, consumer)
		if err == nil {
			m, err = c.Next(js.FetchContext(ctx))
		}
		return err
	})
	meta, err := m.Metadata()
	natstest.Must(s.t, err)
	if meta.Sequence.Stream != seq {
		s.t.Errorf("consumer %s of %s goes on at %d, want %d", consumer, stream, meta.Sequence.Stream, seq)
	}
}
