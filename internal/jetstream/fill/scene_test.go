package fill

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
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
	job := s.job(stream, edits...)
	err := job.Run(s.t.Context())
	isUnanswered := errors.Is(err, nats.ErrTimeout) || errors.Is(err, errNoChunkSubject)
	if isUnanswered && len(s.to.Nodes) > 1 { // a new stream's election can outlast the request, and a flow then tries again
		natstest.Retry(s.t, "filling "+stream, func(context.Context) error { return job.Run(s.t.Context()) })
		return
	}
	natstest.Must(s.t, err)
}

// expectSame compares every message, with its time and the bytes of its header.
func (s *scene) expectSame(stream string) {
	s.t.Helper()
	s.expectSameExtent(stream)
	source := s.api(s.from.URL(), stream)
	for seq := uint64(1); ; seq++ {
		original, err := source.Next(s.t.Context(), "", seq)
		natstest.Must(s.t, err)
		if original == nil {
			return
		}
		seq = original.Position.Seq
		s.expectCopyOf(stream, original)
	}
}

// expectBacklog compares the ends of a backlog, and the middle, where tests interrupt it. Reading it all by gets is slow.
func (s *scene) expectBacklog() {
	s.t.Helper()
	s.expectSameExtent("S")
	if want, got := s.from.Info("S").State.Bytes, s.to.Info("S").State.Bytes; got != want {
		s.t.Fatalf("the target has %d bytes, want %d", got, want)
	}
	source := s.api(s.from.URL(), "S")
	for seq := uint64(1); seq <= backlogCount; seq++ {
		if isMiddle := seq >= backlogCount/2-5 && seq <= backlogCount/2+5; isMiddle || seq == 1 || seq%25 == 0 {
			original, err := source.Get(s.t.Context(), seq)
			natstest.Must(s.t, err)
			s.expectCopyOf("S", original)
		}
	}
}

func (s *scene) expectSameExtent(stream string) {
	s.t.Helper()
	natstest.Retry(s.t, "comparing "+stream, func(context.Context) error {
		want, got := s.from.Info(stream).State, s.to.Info(stream).State
		if got.Msgs != want.Msgs || got.LastSeq != want.LastSeq || want.Msgs > 0 && got.FirstSeq != want.FirstSeq {
			return fmt.Errorf("it has %d messages from %d to %d, want %d from %d to %d", got.Msgs, got.FirstSeq, got.LastSeq, want.Msgs, want.FirstSeq, want.LastSeq)
		}
		if want.Msgs > 0 && !got.FirstTime.Equal(want.FirstTime) {
			return fmt.Errorf("its first message is from %v, want %v", got.FirstTime, want.FirstTime)
		}
		return nil
	})
}

func (s *scene) expectCopyOf(stream string, original *connector.Message) {
	s.t.Helper()
	seq := original.Position.Seq
	copied := s.to.Raw(stream, int(seq))
	if copied.Subject != original.Subject || !bytes.Equal(copied.Data, original.Data) {
		s.t.Fatalf("%s %d has %s %.40q, want %s %.40q", stream, seq, copied.Subject, copied.Data, original.Subject, original.Data)
	}
	if !copied.Time.Equal(original.Time) || !bytes.Equal(copied.Header, original.RawHeader) {
		s.t.Fatalf("%s %d has %v %q, want %v %q", stream, seq, copied.Time, copied.Header, original.Time, original.RawHeader)
	}
}

// awaitConsumers waits until the target lists every restored consumer. A cluster records them only after it has answered
// the restore, and forgets them if it is stopped before that. A flow then makes them again.
func (s *scene) awaitConsumers(stream string) {
	s.t.Helper()
	natstest.Retry(s.t, "the consumers of "+stream, func(ctx context.Context) error {
		listed, err := s.api(s.toURL, stream).WholeConsumers(ctx)
		if restored := s.to.Info(stream).State.Consumers; err == nil && len(listed) != restored {
			return fmt.Errorf("%d of %d are listed", len(listed), restored)
		}
		return err
	})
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
	var c js.Consumer
	natstest.Retry(s.t, "making a consumer", func(ctx context.Context) (err error) {
		c, err = s.from.JS.CreateConsumer(ctx, stream, cfg)
		return err
	})
	return c
}

func (s *scene) acknowledge(c js.Consumer, count int) {
	s.t.Helper()
	for range count {
		var m js.Msg
		// In a cluster, a new consumer answers before every server has a route to it.
		natstest.Retry(s.t, "a message to acknowledge", func(ctx context.Context) (err error) {
			m, err = c.Next(js.FetchContext(ctx))
			return err
		})
		natstest.Retry(s.t, "acknowledging", m.DoubleAck)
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
