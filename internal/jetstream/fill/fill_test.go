package fill

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func encrypted() natstest.Option {
	return natstest.JetStream(`cipher: chachapoly, key: "a test's key"`)
}

func TestFill(t *testing.T) {
	t.Parallel()
	testPair(t, nil, nil, false)
}

// testPair fills every shape of stream between two kinds of server. It takes long for a cluster to restart.
func testPair(t *testing.T, from, to []natstest.Option, restartsClusters bool) {
	for _, c := range []struct {
		name    string
		servers int
		cfg     js.StreamConfig
		options []natstest.Option
	}{
		{"file", 1, js.StreamConfig{}, nil},
		{"compressed and encrypted", 1, js.StreamConfig{Compression: js.S2Compression}, []natstest.Option{encrypted()}},
		{"memory", 1, js.StreamConfig{Storage: js.MemoryStorage}, nil},
		{"three replicas", 3, js.StreamConfig{Replicas: 3}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, natstest.Cluster(t, c.servers, slices.Concat(from, c.options)...), natstest.Cluster(t, c.servers, slices.Concat(to, c.options)...))
			testShapes(s, c.cfg, c.servers == 1 || restartsClusters)
		})
	}
}

func testShapes(s *scene, cfg js.StreamConfig, restarts bool) {
	t := s.t
	names := s.makeShapes(cfg)
	if cfg.Storage == js.MemoryStorage && !s.isAtLeast(s.to, oldestWithArchive) {
		if err := s.job(names[0]).Run(t.Context()); !errors.Is(err, ErrNoRestore) {
			t.Fatalf("a fill of an old server's memory gives %v", err)
		}
		cfg.Storage = js.FileStorage
	}
	for _, name := range names {
		s.fill(name, func(made *js.StreamConfig) {
			made.Storage = cfg.Storage
			if made.Retention == js.InterestPolicy { // as for a replica, which must not drop messages while it lacks consumers
				made.Retention = js.LimitsPolicy
			}
		})
		s.expectSameExtent(name)
	}
	if restarts && cfg.Storage == js.FileStorage {
		for _, name := range names {
			s.awaitConsumers(name)
		}
		s.restartTarget()
	}
	for _, name := range names {
		s.expectSame(name)
		last := s.from.Info(name).State.LastSeq
		s.to.Publish(name+".next", nil, []byte("next"))
		if got := s.to.Info(name).State.LastSeq; got != last+1 {
			t.Errorf("%s: the next message has sequence %d, want %d", name, got, last+1)
		}
	}
	s.expectNext("GAPS", "halfway", 8)
	s.expectNext("GAPS", "untouched", 3)
	durables := 2
	if cfg.Replicas <= 1 || s.isAtLeast(s.to, 12) { // an older cluster is not given these
		durables = 4
		s.expectNext("GAPS", "new", 3)
		s.expectNext("GAPS", "late", 61)
	}
	s.expectNext("QUEUE", "worker", 4)
	s.expectNext("INTEREST", "worker", 4)
	if count := s.to.Info("GAPS").State.Consumers; count != durables {
		t.Errorf("%d consumers were restored, want %d durables", count, durables)
	}
}

// makeShapes gives the names of the streams that it makes at the source.
func (s *scene) makeShapes(base js.StreamConfig) (names []string) {
	t, ctx := s.t, s.t.Context()
	create := func(name string, edit func(*js.StreamConfig)) js.Stream {
		cfg := base
		cfg.Name, cfg.Subjects = name, []string{name + ".>"}
		edit(&cfg)
		names = append(names, name)
		return s.from.Stream(cfg)
	}
	plain := func(*js.StreamConfig) {}

	gaps := create("GAPS", plain)
	s.consumer("GAPS", js.ConsumerConfig{Durable: "new", DeliverPolicy: js.DeliverNewPolicy})
	s.from.Fill("GAPS.a", 1, 55, 200_000)
	s.from.Publish("GAPS.b", nats.Header{"Key": {"one", "two"}, "Nats-Expected-Last-Sequence": {"55"}, "Nats-Msg-Id": {"id"}}, nil)
	s.from.Publish("GAPS.b", nil, nil)
	s.from.Fill("GAPS.a", 58, 60, 10)
	natstest.Must(t, gaps.Purge(ctx, js.WithPurgeSequence(2)))
	natstest.Must(t, gaps.SecureDeleteMsg(ctx, 30))
	for _, seq := range []uint64{2, 20, 21, 59, 60} {
		natstest.Must(t, gaps.DeleteMsg(ctx, seq))
	}
	s.acknowledge(s.consumer("GAPS", js.ConsumerConfig{Durable: "halfway"}), 5)
	s.consumer("GAPS", js.ConsumerConfig{Durable: "untouched"})
	s.consumer("GAPS", js.ConsumerConfig{Durable: "late", DeliverPolicy: js.DeliverNewPolicy})
	s.consumer("GAPS", js.ConsumerConfig{InactiveThreshold: time.Hour})

	create("UNUSED", plain)
	purged := create("PURGED", plain)
	s.from.Fill("PURGED.a", 1, 10, 10)
	natstest.Must(t, purged.Purge(ctx))
	create("HIGH", func(cfg *js.StreamConfig) { cfg.FirstSeq = 1 << 40 })
	create("FROM_HIGH", func(cfg *js.StreamConfig) { cfg.FirstSeq = 1 << 20 })
	s.from.Fill("FROM_HIGH.a", 1, 3, 10)

	create("KEYS", func(cfg *js.StreamConfig) { cfg.MaxMsgsPerSubject = 1 })
	s.from.Fill("KEYS.cold", 1, 1, 10)
	s.from.Fill("KEYS.hot", 2, 500, 10)

	for name, retention := range map[string]js.RetentionPolicy{"QUEUE": js.WorkQueuePolicy, "INTEREST": js.InterestPolicy} {
		create(name, func(cfg *js.StreamConfig) { cfg.Retention = retention })
		worker := s.consumer(name, js.ConsumerConfig{Durable: "worker"})
		s.from.Fill(name+".a", 1, 40, 10)
		s.acknowledge(worker, 3)
		natstest.Eventually(t, natstest.Patience, "the jobs to go", func() bool { return s.from.Count(name) == 37 })
	}
	return names
}

func TestATargetThatEncryptsKeepsNoPlainText(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t, encrypted()))
	s.from.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s"}, Duplicates: 100 * time.Millisecond})
	const secret = "a secret"
	for range 2 { // each gets a block
		s.from.Publish("s", nil, []byte(secret))
		s.from.Fill("s", 1, 5, blockSize/5)
	}
	s.fill("S", func(*js.StreamConfig) {})

	blocks, err := filepath.Glob(filepath.Join(s.to.Nodes[0].Dir, "jetstream/*/streams/S/msgs/*.blk"))
	if err != nil || len(blocks) < 2 {
		t.Fatalf("the target has the blocks %v: %v", blocks, err)
	}
	for _, block := range blocks {
		content, err := os.ReadFile(block)
		natstest.Must(t, err)
		if bytes.Contains(content, []byte(secret)) {
			t.Errorf("%s is in plain text", block)
		}
	}
}

func TestTimesToLive(t *testing.T) {
	t.Parallel()
	testTimesToLive(t)
}

func testTimesToLive(t *testing.T, options ...natstest.Option) {
	for _, restarts := range []bool{false, true} {
		t.Run(fmt.Sprint("restart ", restarts), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, natstest.Server(t, options...), natstest.Server(t, options...))
			s.from.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s"}, AllowMsgTTL: true})
			for _, ttl := range []string{"1h", "3s", "never"} {
				s.from.Publish("s", nats.Header{"Nats-TTL": {ttl}}, nil)
			}
			s.fill("S")
			if restarts {
				s.restartTarget()
			}
			natstest.Eventually(t, natstest.Patience, "the message to expire", func() bool { return s.to.Count("S") == 2 })
			s.expectSame("S")
		})
	}
}

func TestPendingMessagesStayPending(t *testing.T) {
	t.Parallel()
	testPending(t, nil, nil)
}

func testPending(t *testing.T, from, to []natstest.Option) {
	s := newScene(t, natstest.Server(t, from...), natstest.Server(t, to...))
	s.from.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s"}})
	s.from.Fill("s", 1, 10, 10)
	batch, err := s.consumer("S", js.ConsumerConfig{Durable: "app", AckWait: time.Hour}).Fetch(6)
	natstest.Must(t, err)
	for m := range batch.Messages() {
		if n := natstest.Number(m.Data()); n != 2 && n != 5 {
			natstest.Must(t, m.DoubleAck(t.Context()))
		}
	}
	s.fill("S")
	s.restartTarget()
	for _, site := range []*natstest.Site{s.from, s.to} {
		states, err := ConsumerStates(t.Context(), s.api(site.URL(), "S"), site.Info("S"))
		natstest.Must(t, err)
		if state := states["app"]; state.Delivered != 6 || !slices.Equal(state.Pending, []uint64{2, 5}) {
			t.Errorf("the state is %+v", state)
		}
	}
}

func TestMessageLargerThanABlockAndAChunk(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t, natstest.Config("max_payload: 8MB")), natstest.Server(t, natstest.Config("max_payload: 8MB")))
	for _, storage := range []js.StorageType{js.FileStorage, js.MemoryStorage} {
		name := storage.String()
		s.from.Stream(js.StreamConfig{Name: name, Subjects: []string{name}, Storage: storage})
		for n, size := range []int{10, blockSize + 1<<20, 10} {
			s.from.Publish(name, nil, natstest.Payload(n+1, size))
		}
		s.fill(name)
		s.expectSame(name)
	}

	s = newScene(t, s.from, natstest.Server(t, natstest.Config("max_payload: 4096")))
	err := s.job("Memory").Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "sequence 2 exceeds maximum payload") {
		t.Errorf("a fill of a message that the target does not take gives %v", err)
	}
	s.expectNoStream("Memory")
}

func TestSparseSequences(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	job := Job{Target: s.api(s.toURL, "S"), Config: []byte(`{"name":"S","storage":"file"}`)}
	sequences := []uint64{5, 6, blockSpan + 4, blockSpan + 5, 1 << 22}
	restore, err := openRestore(t.Context(), job.Target, job.Config, &js.StreamState{})
	natstest.Must(t, err)
	defer restore.close()
	natstest.Must(t, restore.begin())
	encoder := newBlockEncoder(restore, "S", job.Config)
	natstest.Must(t, encoder.begin(extent{LastSeq: 1 << 23}, nil))
	for _, seq := range sequences {
		natstest.Must(t, encoder.add(&message{seq: seq, time: 1, subject: []byte("S")}))
	}
	natstest.Must(t, encoder.end(nil, nil))
	_, err = restore.finish()
	natstest.Must(t, err)

	s.restartTarget()
	if state := s.to.Info("S").State; state.Msgs != 5 || state.FirstSeq != 5 || state.LastSeq != 1<<23 {
		t.Errorf("the state is %+v", state)
	}
	for _, seq := range sequences {
		if got := s.to.Raw("S", int(seq)).Sequence; got != seq {
			t.Errorf("message %d has sequence %d", seq, got)
		}
	}
}

func TestTheFormatSuitsTheTarget(t *testing.T) {
	t.Parallel()
	small := js.StreamState{Msgs: 10, Bytes: 1000, FirstSeq: 1, LastSeq: 10}
	high := js.StreamState{Msgs: 10, Bytes: 1000, FirstSeq: 1 << 40, LastSeq: 1<<40 + 9}
	emptyAndHigh := js.StreamState{FirstSeq: 1<<40 + 1, LastSeq: 1 << 40}
	const none format = -1
	for _, c := range []struct {
		version string
		storage js.StorageType
		held    js.StreamState
		want    format
	}{
		{"2.9.25", js.FileStorage, small, none},
		{"2.10.27", js.FileStorage, small, blocks},
		{"2.10.27", js.FileStorage, emptyAndHigh, blocks},
		{"2.10.27", js.FileStorage, high, none},
		{"2.12.2", js.FileStorage, high, none},
		{"2.12.15", js.FileStorage, high, blocks},
		{"2.14.1", js.MemoryStorage, small, none},
		{"2.15.3", js.FileStorage, high, blocksWithPlaces},
		{"2.15.3", js.MemoryStorage, small, archive},
		{"2.16.0-RC.1", js.FileStorage, small, archive},
	} {
		server, _ := parseRelease(c.version)
		got, err := formatFor(server, c.storage, &c.held)
		if errors.Is(err, ErrNoRestore) {
			got = none
		}
		if got != c.want {
			t.Errorf("%s, %v, %+v: format %d, want %d", c.version, c.storage, c.held, got, c.want)
		}
	}
}

func TestDataCrossesBothLinksCompressed(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	in, out := s.from.Link(0), s.to.Link(0)
	s.fromURL, s.toURL = in.URL(), out.URL()
	s.from.Stream(js.StreamConfig{Name: "S"})
	body := []byte(strings.Repeat("some text ", 5000))
	for range 100 {
		s.from.Publish("S", nil, body)
	}
	s.fill("S")
	s.expectSame("S")
	if limit := 100 * len(body) / 10; in.Received() > limit || out.Sent() > limit {
		t.Errorf("%d bytes came and %d went, want at most %d", in.Received(), out.Sent(), limit)
	}
}

func TestAnExistingStreamIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	for _, site := range []*natstest.Site{s.from, s.to} {
		site.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s"}})
	}
	s.to.Fill("s", 1, 3, 10)
	if err := s.job("S").Run(t.Context()); !jsapi.Is(err, jsapi.RestoreOverStream) {
		t.Errorf("the fill gives %v", err)
	}
	s.to.Expect("S", "", 1, 3)
}
