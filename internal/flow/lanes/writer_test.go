package lanes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

var errBusy = errors.New("busy")

// scene is a writer between a scripted target and a pipeline that takes notes. It runs on synctest's clock.
type scene struct {
	*Writer
	began time.Time
	send  func(context.Context, []*Item)
	seq   uint64

	mu sync.Mutex
	// setAside decides a refusal; nil holds.
	setAside func() bool
	// done has the time at which each sequence was stored or set aside.
	done map[uint64]time.Duration
}

func newScene(t *testing.T, cfg Config, send func(context.Context, []*Item)) *scene {
	s := &scene{began: time.Now(), send: send, done: map[uint64]time.Duration{}}
	cfg.Settings.Check(&config.Flow{OnError: config.SetAside}, 4, func(key, format string, _ ...any) { t.Fatal(key, format) })
	cfg.Metrics, _ = NewMetrics(prometheus.NewRegistry(), "")
	cfg.Keys = cfg.Settings.Keys(connector.Origin{}, nil)
	cfg.NewSender = func() Sender { return s }
	s.Writer = Start(cfg, s)
	t.Cleanup(func() { _ = s.Close(t.Context()) })
	return s
}

func (s *scene) Send(ctx context.Context, items []*Item) { s.send(ctx, items) }
func (s *scene) Retrying(*connector.Message, error)      {}
func (s *scene) Skipped(*connector.Message)              {}
func (s *scene) Failed(error)                            {}

func (s *scene) Stored(msgs ...*connector.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range msgs {
		s.done[m.Position.Seq] = time.Since(s.began)
	}
}

func (s *scene) Refused(_ context.Context, m *connector.Message, _ error) bool {
	aside := s.setAside != nil && s.setAside()
	if aside {
		s.Stored(m)
	}
	return aside
}

func (s *scene) message(key, parent string) *connector.Message {
	s.seq++
	return &connector.Message{Key: key, Data: fmt.Appendf(nil, `{"parent":%q}`, parent), Position: connector.Position{Seq: s.seq}}
}

// write writes a message for each key.
func (s *scene) write(keys ...string) {
	var msgs []*connector.Message
	for _, key := range keys {
		msgs = append(msgs, s.message(key, ""))
	}
	s.Write(msgs)
}

func distinctKeys(count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprint("k", i))
	}
	return keys
}

func (s *scene) doneAt(seq uint64) (time.Duration, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, done := s.done[seq]
	return at, done
}

func (s *scene) doneCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.done)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestKeysGoInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, Config{Settings: Settings{Concurrency: 10}}, func(_ context.Context, items []*Item) {
			time.Sleep(time.Second)
			items[0].Store()
		})
		s.write(distinctKeys(30)...)
		if pass(3 * time.Second); s.doneCount() != 30 {
			t.Errorf("%d of 30 are done after three rounds of ten", s.doneCount())
		}
	})
}

func TestAFailingKeyBacksOffAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries []time.Time
		s := newScene(t, Config{Settings: Settings{Retry: Retry{Initial: time.Second, Max: 4 * time.Second}}}, func(_ context.Context, items []*Item) {
			if item := items[0]; item.Position.Seq != 1 {
				item.Store()
			} else if tries = append(tries, time.Now()); len(tries) <= 4 {
				item.Retry(errBusy, 0)
			} else if len(tries) == 5 {
				item.Retry(errBusy, time.Minute)
			} else {
				item.Store()
			}
		})
		s.write("sick", "sick", "well")
		if pass(0); s.doneCount() != 1 || testutil.ToFloat64(s.Metrics.waitingKeys) != 1 {
			t.Errorf("%d are done at once, want the one healthy key", s.doneCount())
		}
		pass(time.Hour)
		for i, longest := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 4 * time.Second, time.Minute} {
			if wait := tries[i+1].Sub(tries[i]); wait > longest || wait < longest*3/4 || i == 4 && wait < time.Minute {
				t.Errorf("wait %d was %v, want about %v", i, wait, longest)
			}
		}
	})
}

func TestACrowdOfFailingKeysNeitherFloodsNorBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := Config{Settings: Settings{Retry: Retry{Initial: 100 * time.Millisecond, Max: 100 * time.Millisecond}}}
		tries := prometheus.NewCounter(prometheus.CounterOpts{Name: "tries"})
		s := newScene(t, cfg, func(_ context.Context, items []*Item) {
			tries.Inc()
			if items[0].Lane == "well" {
				items[0].Store()
			} else {
				items[0].Retry(errBusy, 0)
			}
		})
		s.write(append(distinctKeys(500), "well")...)
		if pass(20 * time.Second); s.doneCount() != 1 || testutil.ToFloat64(tries) > 2000 {
			t.Errorf("%d done after %v tries", s.doneCount(), testutil.ToFloat64(tries))
		}
	})
}

func TestAPauseProbesWithTheOldestAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s *scene
		s = newScene(t, Config{}, func(_ context.Context, items []*Item) {
			since := time.Since(s.began)
			if time.Sleep(time.Millisecond); since > time.Minute {
				items[0].Store()
				return
			}
			if since > 0 && items[0].Position.Seq != 1 {
				t.Errorf("%d was sent during the pause", items[0].Position.Seq)
			}
			items[0].Pause(errBusy, 0)
		})
		s.write(distinctKeys(100)...)
		if pass(time.Minute); testutil.ToFloat64(s.Metrics.backPressure) != 1 {
			t.Error("the pause does not show as back-pressure")
		}
		if pass(11 * time.Second); s.doneCount() != 100 || testutil.ToFloat64(s.Metrics.limit) != 4 {
			t.Errorf("%d of 100 are done after the pause", s.doneCount())
		}
	})
}

func TestEasingOffAndRecovering(t *testing.T) {
	for _, concurrency := range []int{1, 16} {
		synctest.Test(t, func(t *testing.T) {
			latency := prometheus.NewGauge(prometheus.GaugeOpts{Name: "ms"})
			s := newScene(t, Config{Settings: Settings{Concurrency: concurrency}, Ease: true}, func(_ context.Context, items []*Item) {
				if items[0].Lane == "k70" && concurrency > 1 {
					time.Sleep(time.Second)
				}
				time.Sleep(time.Duration(testutil.ToFloat64(latency)) * time.Millisecond)
				items[0].Store()
			})
			latency.Set(100)
			s.write(distinctKeys(20_000)...)
			for _, phase := range []struct {
				ms, seconds int
				eased       float64
			}{{100, 5, 0}, {180, 2, 0}, {600, 6, 1}, {100, 10, 0}, {600, 6, 1}, {600, 60, 0}} {
				latency.Set(float64(phase.ms))
				pass(time.Duration(phase.seconds) * time.Second)
				limit := testutil.ToFloat64(s.Metrics.limit)
				if testutil.ToFloat64(s.Metrics.backPressure) != phase.eased || concurrency > 1 && (limit < 16) != (phase.eased == 1) {
					t.Errorf("concurrency %d, after %+v: the limit is %v", concurrency, phase, limit)
				}
			}
		})
	}
}

func TestABatchWaitsOnlyUntilItIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, Config{Batch: Batch{Messages: 3, Bytes: 1 << 20, Wait: time.Second}}, func(_ context.Context, items []*Item) {
			for _, item := range items {
				item.Store()
			}
		})
		s.write("a")
		pass(time.Minute)
		s.write("b", "c")
		pass(time.Millisecond)
		s.write("d")
		pass(time.Minute)
		alone, _ := s.doneAt(1)
		filled, _ := s.doneAt(2)
		if alone != time.Second || filled != time.Minute+time.Millisecond {
			t.Errorf("sent at %v and %v", alone, filled)
		}
	})
}

func TestCloseLeavesAPrefix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, Config{Settings: Settings{Concurrency: 2}}, func(_ context.Context, items []*Item) {
			time.Sleep(time.Second)
			items[0].Store()
		})
		s.write("a", "a", "a", "b", "c", "a")
		pass(time.Millisecond)
		if err := s.Close(t.Context()); err != nil {
			t.Fatal(err)
		}
		if _, done := s.doneAt(3); !done || s.doneCount() != 4 {
			t.Errorf("done are %v, want 1 to 4", s.done)
		}
	})
}
