package fill

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// A backlog is several times the window of a paced fill, and does not compress.
const backlogCount, backlogSize = 400, 50_000

func (s *scene) backlog(cfg js.StreamConfig) {
	cfg.Name, cfg.Subjects = "S", []string{"s"}
	s.from.Stream(cfg)
	if cfg.Retention == js.InterestPolicy {
		s.consumer("S", js.ConsumerConfig{Durable: "app"})
	}
	noise := rand.NewChaCha8([32]byte{})
	for range backlogCount {
		body := make([]byte, backlogSize)
		_, _ = noise.Read(body) // it never fails
		s.from.Publish("s", nats.Header{"Key": {"value"}}, body)
	}
}

// at makes a pace that calls act before message number n.
func at(n int, act func(context.Context) error) func(context.Context, int, int) error {
	return func(ctx context.Context, messages, _ int) error {
		if n -= messages; n == 0 {
			return act(ctx)
		}
		return nil
	}
}

func TestACutLinkDoesNotStartTheFillOver(t *testing.T) {
	t.Parallel()
	testCut(t)
}

func testCut(t *testing.T, options ...natstest.Option) {
	for _, c := range []struct {
		retention js.RetentionPolicy
		outage    time.Duration
	}{{js.LimitsPolicy, stallTime + 2*time.Second}, {js.WorkQueuePolicy, 0}, {js.InterestPolicy, 0}} {
		t.Run(c.retention.String(), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, natstest.Server(t, options...), natstest.Server(t, options...))
			s.backlog(js.StreamConfig{Retention: c.retention})
			link := s.from.Link(0)
			s.fromURL = link.URL()
			job := s.job("S")
			var reported uint64
			job.Progress = func(messages, _ uint64) { reported += messages }
			job.Pace = at(backlogCount/2, func(context.Context) error {
				link.Refuse()
				time.AfterFunc(c.outage, link.Heal)
				return nil
			})
			natstest.Must(t, job.Run(t.Context()))
			s.expectBacklog()
			if count := s.to.Count("S"); count != backlogCount || reported != backlogCount {
				t.Errorf("%d messages arrived and %d were reported, want %d", count, reported, backlogCount)
			}
			if limit := backlogCount * backlogSize * 3 / 2; c.retention == js.LimitsPolicy && link.Received() > limit {
				t.Errorf("%d bytes crossed the link, want at most %d", link.Received(), limit)
			}
		})
	}
}

func TestAPaceMayOutlastTheServersTimeouts(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	s.backlog(js.StreamConfig{})
	job := s.job("S")
	job.Pace = at(1, func(ctx context.Context) error { return backoff.Sleep(ctx, stallTime+2*time.Second) })
	natstest.Must(t, job.Run(t.Context()))
	s.expectBacklog()
}

func TestASourceThatIsRecreatedFailsTheFill(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	s.backlog(js.StreamConfig{})
	job := s.job("S")
	job.Pace = at(10, func(context.Context) error {
		s.from.DeleteStream("S")
		s.backlog(js.StreamConfig{})
		return nil
	})
	if err := job.Run(t.Context()); !errors.Is(err, errSourceChanged) {
		t.Errorf("the fill gives %v", err)
	}
	s.expectNoStream("S")
}

func TestAFillThatIsStoppedLeavesNothing(t *testing.T) {
	t.Parallel()
	testStopped(t)
}

func testStopped(t *testing.T, options ...natstest.Option) {
	for _, servers := range []int{1, 3} {
		s := newScene(t, natstest.Server(t), natstest.Cluster(t, servers, options...))
		s.backlog(js.StreamConfig{})
		storages := []js.StorageType{js.FileStorage}
		if s.isAtLeast(s.to, oldestWithArchive) {
			storages = append(storages, js.MemoryStorage)
		}
		for _, storage := range storages {
			ctx, stop := context.WithCancel(t.Context())
			job := s.job("S", func(cfg *js.StreamConfig) { cfg.Storage = storage })
			job.Pace = at(backlogCount/2, func(ctx context.Context) error {
				stop()
				<-ctx.Done()
				return nil
			})
			if err := job.Run(ctx); !errors.Is(err, context.Canceled) {
				t.Errorf("the fill gives %v", err)
			}
			s.expectNoStream("S")
		}
		s.fill("S")
		s.to.ExpectSame(s.from, "S")
	}
}

func TestATargetThatRestartsFailsTheFill(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	s.backlog(js.StreamConfig{})
	job := s.job("S")
	job.Pace = at(backlogCount/2, func(context.Context) error { s.restartTarget(); return nil })
	if err := job.Run(t.Context()); err == nil {
		t.Error("the fill succeeded")
	}
	s.expectNoStream("S")
}

func TestATargetWithoutRoomFailsTheFill(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t, natstest.Config(`accounts { A { jetstream { max_file: 5MB }, users: [{user: a}] } }, no_auth_user: a`)))
	s.backlog(js.StreamConfig{})
	if err := s.job("S").Run(t.Context()); err == nil || !strings.Contains(err.Error(), "insufficient storage") {
		t.Errorf("the fill gives %v", err)
	}
	s.expectNoStream("S")
}

func TestAConsumerThatIsRefusedDoesNotFailTheFill(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	for _, storage := range []js.StorageType{js.FileStorage, js.MemoryStorage} {
		name := storage.String()
		s.from.Stream(js.StreamConfig{Name: name, Subjects: []string{name}, Storage: storage})
		s.from.Fill(name, 1, 10, 10)
		s.consumer(name, js.ConsumerConfig{Durable: "app", MaxAckPending: 500})
		s.fill(name, func(cfg *js.StreamConfig) { cfg.ConsumerLimits.MaxAckPending = 5 })
		s.expectSame(name)
	}
}

// denying is a login that may not publish to a subject. The site's own client has another.
func denying(subject string) []natstest.Option {
	return []natstest.Option{
		natstest.Config(fmt.Sprintf(`authorization { users: [{user: admin, password: a}, {user: sr, permissions: {publish: {deny: %q}}}] }, no_auth_user: sr`, subject)),
		natstest.Client(nats.UserInfo("admin", "a")),
	}
}

func TestPermissions(t *testing.T) {
	t.Parallel()
	for _, subject := range []string{"$JS.API.STREAM.SNAPSHOT.*", "$JS.SNAPSHOT.ACK.>"} {
		t.Run(subject, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, natstest.Server(t, denying(subject)...), natstest.Server(t))
			s.backlog(js.StreamConfig{})
			s.acknowledge(s.consumer("S", js.ConsumerConfig{Durable: "app"}), 2)
			s.fill("S")
			s.expectBacklog()
			s.expectNext("S", "app", 3)
		})
	}
	for _, subject := range []string{"$JS.API.STREAM.RESTORE.*", "$JS.SNAPSHOT.RESTORE.>"} {
		for _, servers := range []int{1, 3} {
			t.Run(fmt.Sprint(subject, servers), func(t *testing.T) {
				t.Parallel()
				s := newScene(t, natstest.Server(t), natstest.Cluster(t, servers, denying(subject)...))
				s.from.Stream(js.StreamConfig{Name: "S"})
				if err := s.job("S").Run(t.Context()); !errors.Is(err, ErrNoRestore) {
					t.Fatalf("the fill gives %v", err)
				}
				s.to.Stream(js.StreamConfig{Name: "S"})
			})
		}
	}
}

func TestFillsShareABudget(t *testing.T) {
	t.Parallel()
	var budget Budget
	large := needOf(&js.StreamInfo{State: js.StreamState{Bytes: 1 << 40}}, false)
	var held, most atomic.Int64
	var fills sync.WaitGroup
	for range 50 {
		fills.Go(func() {
			room, err := budget.take(t.Context(), large)
			if err != nil {
				t.Error(err)
				return
			}
			defer room.release()
			size := int64(large.buffers + room.ahead)
			if now := held.Add(size); now > budgetSize {
				most.Store(now)
			}
			runtime.Gosched()
			held.Add(-size)
		})
	}
	fills.Wait()
	if most.Load() > 0 || budget.used != 0 {
		t.Errorf("%d bytes were held at once, and %d are not given back", most.Load(), budget.used)
	}
}

func TestTheNameOfAKilledFillIsTakenBack(t *testing.T) {
	t.Parallel()
	testKilled(t)
}

func testKilled(t *testing.T, options ...natstest.Option) {
	s := newScene(t, natstest.Server(t), natstest.Cluster(t, 3, options...))
	for name, c := range map[string]struct {
		heldWith, filledWith string
		isTakenBack          bool
	}{
		"STANDBY":  {"_SR.STANDBY.old.>", "_SR.STANDBY.new.>", true},
		"PROMOTED": {"promoted", "promoted", true},
		"FOREIGN":  {"theirs", "ours", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.from.Stream(js.StreamConfig{Name: name})
			s.from.Fill(name, 1, 10, 10)
			listening := func(subject string) Job {
				return s.job(name, func(cfg *js.StreamConfig) { cfg.Subjects, cfg.Replicas = []string{subject}, 1 })
			}
			first, second := listening(c.heldWith), listening(c.filledWith)
			restore, err := openRestore(t.Context(), first.Target, first.Config, &js.StreamState{})
			natstest.Must(t, err)
			natstest.Must(t, restore.begin())
			if err := second.Run(t.Context()); !errors.Is(err, connector.ErrRival) {
				t.Errorf("a fill beside another gives %v", err)
			}
			restore.close()

			err = second.Run(t.Context())
			if !c.isTakenBack {
				if !jsapi.Is(err, jsapi.RestoreOverStream) {
					t.Errorf("a fill over somebody else's restore gives %v", err)
				}
				return
			}
			natstest.Must(t, err)
			s.to.Expect(name, "", 1, 10)
		})
	}
}
