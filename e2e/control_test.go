package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/replicator"
)

func TestReloadRestartsOnlyTheFlowsThatChanged(t *testing.T) {
	for name, setting := range map[string]string{"alone": "", "elected": elected} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 5)
			flow := func(stream string, settings ...string) string {
				return srtest.Flow(stream, p.sourceURL, p.targetURL, append(settings, setting)...)
			}
			others := []string{"CHANGED", "REMOVED", "ADDED"}
			for _, stream := range others {
				p.source.Stream(jetstream.StreamConfig{Name: stream})
				p.source.Fill(stream, 1, 5, 100)
			}
			sr := monitor(t, p.config(setting)+flow("CHANGED")+flow("REMOVED"))
			sr.reaches(srtest.Metrics{"replicator_copied_messages": 15})
			before := consumers(t, p.source)

			sr.rewrite(p.config(setting) + flow("CHANGED", "max_age: 1h") + flow("ADDED"))
			sr.Signal(syscall.SIGHUP)
			p.target.Expect("ADDED", "", 1, 5)
			p.fill(6, 10)
			for _, stream := range others {
				p.source.Fill(stream, 6, 10, 100)
			}
			p.expect(1, 10)
			p.target.Expect("CHANGED", "", 1, 10)
			p.target.Expect("ADDED", "", 1, 10)
			sr.reaches(srtest.Metrics{"replicator_active": 3, "replicator_stream_sequence": 30})

			if after := consumers(t, p.source); !slices.Equal(before, after) {
				t.Errorf("the unchanged flow went from consumers %v to %v", before, after)
			}
			if _, page := sr.request(http.MethodGet, "/metrics", ""); strings.Contains(page, "REMOVED") || p.target.Count("REMOVED") != 5 {
				t.Errorf("the removed flow lives on, with %d copies", p.target.Count("REMOVED"))
			}
		})
	}
}

func TestABadFileIsReportedAndIgnored(t *testing.T) {
	p := ordersPair(t, 1)
	const token = "control_token: first\n"
	sr := monitor(t, p.config()+token)
	p.expect(1, 1)

	sr.rewrite(p.config("start_at_ned: true") + "control_token: second\n")
	sr.Signal(syscall.SIGHUP)
	sr.WaitOutput("ERROR", "reload", "start_at_ned")
	if code, body := sr.request(http.MethodPost, "/reload", "first"); code != http.StatusUnprocessableEntity || !strings.Contains(body, "start_at_ned") {
		t.Errorf("POST /reload: %d %q", code, body)
	}
	sr.reaches(srtest.Metrics{"config_reload_failed": 1})
	p.fill(2, 2)
	p.expect(1, 2)

	sr.rewrite(p.config() + token)
	if code, body := sr.request(http.MethodPost, "/reload", "first"); code != http.StatusOK {
		t.Errorf("POST /reload: %d %q", code, body)
	}
	sr.reaches(srtest.Metrics{"config_reload_failed": 0})
}

func TestControlsAndProfilingFollowAReload(t *testing.T) {
	p := ordersPair(t, 0)
	sr := monitor(t, p.config())
	expect := func(method, path, token string, want int) {
		t.Helper()
		if code, body := sr.request(method, path, token); code != want {
			t.Errorf("%s %s: %d %q, want %d", method, path, code, body, want)
		}
	}
	expect(http.MethodPost, "/shutdown", "", http.StatusNotFound)
	expect(http.MethodGet, "/debug/pprof/", "", http.StatusNotFound)

	sr.rewrite(p.config() + "control_token: secret\nprofiling: true\n")
	sr.Signal(syscall.SIGHUP)
	sr.WaitOutput("reloaded")
	expect(http.MethodGet, "/debug/pprof/", "", http.StatusOK)
	expect(http.MethodPost, "/shutdown", "wrong", http.StatusUnauthorized)
	expect(http.MethodPost, "/shutdown", "secret", http.StatusOK)
	if status := sr.Wait(); status != 0 || strings.Contains(sr.Output(), "secret") {
		t.Errorf("exit status %d after\n%s", status, sr.Output())
	}
}

func TestHangupReopensTheLogAndAppliesItsLevel(t *testing.T) {
	p := ordersPair(t, 0)
	path := filepath.Join(t.TempDir(), "sr.log")
	config := p.config() + "logfile: " + path + "\n"
	sr := monitor(t, config+"loglevel: warn\n")
	for i, step := range []struct{ settings, want string }{{"loglevel: info\n", "reloaded"}, {"nonsense: 1\n", "nonsense"}} {
		natstest.Must(t, os.Rename(path, fmt.Sprint(path, ".", i)))
		sr.rewrite(config + step.settings)
		sr.Signal(syscall.SIGHUP)
		natstest.Eventually(t, natstest.Patience, "a new log file", func() bool {
			text, err := os.ReadFile(path)
			return err == nil && strings.Contains(string(text), step.want)
		})
	}
}

func TestQuitDumpsAndGoesOn(t *testing.T) {
	p, folder := ordersPair(t, 1), t.TempDir()
	sr := monitor(t, p.config(), "TMPDIR="+folder)
	p.expect(1, 1)
	sr.Signal(syscall.SIGQUIT)
	sr.WaitOutput("wrote a goroutine dump", folder)
	for pattern, want := range map[string]string{"*.txt": "goroutine 1 [", "*.pprof": "\x1f\x8b"} {
		files, err := filepath.Glob(filepath.Join(folder, pattern))
		if err != nil || len(files) != 1 {
			t.Fatalf("%s: %v, %v", pattern, files, err)
		}
		if text, err := os.ReadFile(files[0]); err != nil || !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %q (%v)", files[0], want, err)
		}
	}
	p.fill(2, 2)
	p.expect(1, 2)
}

func TestATakenMonitorPortStopsAllButADryRun(t *testing.T) {
	p := ordersPair(t, 1)
	config := p.config() + monitor(t, p.config()).settings
	if second := replicate(t, config); second.Wait() != 1 || second.Line("monitor_port", "in use") == "" {
		t.Errorf("the second process said\n%s", second.Output())
	}
	dry := replicate(t, config, "--dry-run")
	dry.WaitOutput("without a monitor")
	dry.Stop()
}

func TestStatusCommand(t *testing.T) {
	p := ordersPair(t, 7)
	sr := monitor(t, p.config(elected))
	sr.reaches(srtest.Metrics{"replicator_copied_messages": 7})
	host, err := os.Hostname()
	natstest.Must(t, err)

	if table := start(t, "status", sr.url()); table.Wait() != 0 || table.Line(`^ORDERS +EAST +copying +`+host+` +[0-9.]+/s +0 +7 `) == "" {
		t.Errorf("sr status printed\n%s", table.Output())
	}
	var status replicator.Status
	out := start(t, "status", fmt.Sprint("127.0.0.1:", sr.port), "--json")
	if out.Wait() != 0 || json.Unmarshal([]byte(out.Stdout()), &status) != nil || status.Site != "EAST" || status.Flows[0].Copied != 7 {
		t.Errorf("sr status --json printed\n%s", out.Output())
	}
	sr.Stop()
	if gone := start(t, "status", sr.url()); gone.Wait() != 1 || gone.Line("refused", "monitor_port") == "" {
		t.Errorf("sr status of a stopped node printed\n%s", gone.Output())
	}
}
