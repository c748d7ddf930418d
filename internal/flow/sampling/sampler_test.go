package sampling

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func hourly(stateStore string) Options {
	return Options{Site: "EAST", StateStore: stateStore, Flow: config.Flow{
		Name: "EAST", Stream: "DATA", InspectField: "sender", InspectForceField: "force",
		InspectDuration: time.Hour, WarnDuration: 30 * time.Minute, MaxSenders: 5_000_000,
	}}
}

// standBy runs a sampler until stop is called or the test ends.
func standBy(t testing.TB, opts Options) (s *Sampler, stop func()) {
	s, err := New(opts)
	natstest.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()
	stop = sync.OnceFunc(func() { cancel(); natstest.Must(t, <-ended) })
	t.Cleanup(stop)
	return s, stop
}

func lead(t testing.TB, opts Options) (s *Sampler, stop func()) {
	s, end := standBy(t, opts)
	done, err := s.Lead(t.Context())
	natstest.Must(t, err)
	t.Cleanup(done)
	return s, func() { done(); end() }
}

func report(sender string, at time.Time) *connector.Message {
	return &connector.Message{Time: at, Data: fmt.Appendf(nil, `{"sender":%q}`, sender)}
}

// copies admits and confirms a report.
func copies(s *Sampler, sender string, at time.Time) bool {
	defer s.Confirm(1)
	return s.Admit(report(sender, at))
}

func TestTheTableSurvivesARestart(t *testing.T) {
	opts, now := hourly(filepath.Join(t.TempDir(), "new")), time.Now()
	s, stop := lead(t, opts)
	copies(s, "confirmed", now)
	s.Admit(report("in flight", now))
	stop()

	s, _ = lead(t, opts)
	if !s.Through().Equal(now) || copies(s, "confirmed", now.Add(time.Second)) || !copies(s, "in flight", now.Add(time.Second)) {
		t.Fatalf("through %v: %+v", s.Through(), s.table.Stats())
	}
}

func TestACrashAtOnceLeavesATimeToReplayFrom(t *testing.T) {
	opts, now := hourly(t.TempDir()), time.Now()
	saved := func() idtrack.Time {
		state, err := idtrack.FileIn(opts.StateStore, "DATA", "EAST").Read()
		natstest.Must(t, err)
		return state.Through
	}
	s, _ := lead(t, opts)
	if s.Admit(report("a", now)); saved() != idtrack.At(now)-1 {
		t.Errorf("after the first message: %v", saved().Time())
	}
	s.Confirm(1)
	if s.Reset(); saved() != 0 || !copies(s, "a", now) {
		t.Errorf("after a reset: %v", saved().Time())
	}
}

func TestADamagedFileIsSetAside(t *testing.T) {
	const damaged = `{"Items":{"n1":{"se`
	for _, dryRun := range []bool{false, true} {
		var log bytes.Buffer
		opts := hourly(t.TempDir())
		opts.Logger, opts.DryRun = slog.New(slog.NewTextHandler(&log, nil)), dryRun
		path := filepath.Join(opts.StateStore, "DATA_EAST.json")
		natstest.Must(t, os.WriteFile(path, []byte(damaged), 0o600))
		s, stop := lead(t, opts)
		copies(s, "n1", time.Now())
		stop()

		files, err := filepath.Glob(path + "*")
		natstest.Must(t, err)
		kept, err := os.ReadFile(files[len(files)-1])
		if err != nil || string(kept) != damaged || (len(files) == 1) != dryRun || !strings.Contains(log.String(), "WARN") {
			t.Errorf("dry run %t left %v with %q, and said %s", dryRun, files, kept, &log)
		}
	}
}

func TestATimeThatCannotBeRightExpiresNobody(t *testing.T) {
	s, _ := lead(t, hourly(""))
	copies(s, "a", time.Now())
	copies(s, "b", time.Now().AddDate(50, 0, 0))
	copies(s, "c", time.Time{})
	s.Quiet(time.Now().AddDate(50, 0, 0)) // the first word of idleness is not believed
	s.Quiet(time.Now().AddDate(50, 0, 0).Add(usualGap / 2))
	if copies(s, "a", time.Now()) || copies(s, "b", time.Now()) || copies(s, "c", time.Now()) {
		t.Fatalf("%+v", s.table.Stats())
	}
}

func TestAFileFromAWrongClockCostsNoSample(t *testing.T) {
	opts, now := hourly(t.TempDir()), time.Now().UTC()
	text := fmt.Appendf(nil, `{"Items":{"ahead":{"seen":%[1]q,"copied":%[1]q},"right":{"seen":%[2]q,"copied":%[2]q}},"Progress":{"through":%[1]q}}`,
		now.AddDate(1, 0, 0).Format(time.RFC3339), now.Format(time.RFC3339))
	natstest.Must(t, os.WriteFile(filepath.Join(opts.StateStore, "DATA_EAST.json"), text, 0o600))
	s, _ := lead(t, opts)
	if !copies(s, "ahead", now) || copies(s, "ahead", now.Add(time.Second)) || copies(s, "right", now.Add(time.Second)) {
		t.Fatalf("%+v", s.table.Stats())
	}
}

func TestIdlenessIsBelievedOnlyOnceItIsFresh(t *testing.T) {
	const ms = time.Millisecond
	start, clock := time.Now(), streamClock{}
	for _, step := range []struct{ heard, believed time.Duration }{
		{1 * ms, 0}, {250 * ms, 250 * ms}, {500 * ms, 500 * ms},
		{9000 * ms, 500 * ms}, {9001 * ms, 0}, {9002 * ms, 0}, // after a freeze, what had queued up
		{9250 * ms, 9250 * ms},
		{11000 * ms, 9250 * ms}, {13000 * ms, 11000 * ms}, // a source that is seldom heard from
	} {
		var want time.Time
		if step.believed > 0 {
			want = start.Add(step.believed)
		}
		if got := clock.idleUntil(start.Add(step.heard)); !got.Equal(want) {
			t.Errorf("heard at %v: believed %v, want %v", step.heard, got, want)
		}
	}
}

func TestIdlenessIsTakenInTheSourcesTimeAsItComes(t *testing.T) {
	s, _ := lead(t, hourly(""))
	ahead := time.Now().Add(20 * time.Minute)
	copies(s, "a", ahead)
	s.Quiet(ahead)
	if s.Quiet(ahead.Add(usualGap / 2)); !s.Through().Equal(ahead.Add(usualGap / 2)) {
		t.Fatalf("through %v, and the source says %v", s.Through(), ahead)
	}
}

func TestWhatIsCopiedUnsampledIsCounted(t *testing.T) {
	var log bytes.Buffer
	opts := hourly("")
	opts.Flow.MaxSenders, opts.Logger = 1, slog.New(slog.NewTextHandler(&log, nil))
	s, _ := lead(t, opts)
	overlong := string(report(strings.Repeat("n", idtrack.MaxName+1), time.Time{}).Data)
	for _, body := range []string{`{"sender":"a","force":true}`, `{}`, `{}`, `{"sender":"b"}`, `{"sender":"b"}`, overlong} {
		if !s.Admit(&connector.Message{Data: []byte(body)}) {
			t.Errorf("skipped %.40s", body)
		}
	}
	s.Admit(&connector.Message{Kind: connector.Replayed})
	s.Confirm(7)
	if got := fmt.Sprint(s.counts.Forced.Load(), s.counts.Anonymous.Load(), s.Stats().Untracked, s.Stats().Senders); got != "1 2 3 1" {
		t.Errorf("forced, anonymous, untracked and senders: %s", got)
	}
	if !strings.Contains(log.String(), "max_senders") || !strings.Contains(log.String(), "over 64 KiB") {
		t.Errorf("a limit was passed in silence: %s", &log)
	}
}
