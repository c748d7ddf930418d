package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/advisor"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// admin runs an admin command to its end, and returns what it printed.
func admin(t *testing.T, status int, args ...string) string {
	t.Helper()
	sr := start(t, append([]string{"admin"}, args...)...)
	if got := sr.Wait(); got != status {
		t.Fatalf("%v: exit status %d, want %d", args, got, status)
	}
	if status != 0 {
		return sr.Output()
	}
	return sr.Stdout()
}

func TestAdminState(t *testing.T) {
	t.Parallel()
	folder, recent := t.TempDir(), time.Now().UTC().Format(time.RFC3339)
	write := func(name, text string) string {
		natstest.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
		return filepath.Join(folder, name)
	}
	first := write("A_f.json", `{"Items":{"web2":{"seen":"2020-01-02T06:13:54Z","advised":true,"size":222},"db\n1":{"seen":"`+recent+`"}}}`)
	write("B_f.json", `{"Items":{"web2":{"seen":"2020-01-01T00:00:00Z"},"web1":{"seen":"`+recent+`"}}}`)
	write("notes.txt", "not state")
	for args, want := range map[string]string{
		"--values":                     `"db\n1"` + "\nweb1\nweb2",
		"web --values --json":          `["web1","web2"]`,
		"--since 1d --values --json":   `["db\n1","web1"]`,
		"--value none --values --json": `[]`,
		"--value none":                 "No items matched",
	} {
		if got := admin(t, 0, append([]string{"state", folder}, strings.Fields(args)...)...); got != want+"\n" {
			t.Errorf("%s printed %s", args, got)
		}
	}
	want := `[{"seen":"2020-01-02T06:13:54Z","copied":"0001-01-01T00:00:00Z","advised":true,"size":222,"value":"web2","file":"` + first + `"}]` + "\n"
	if got := admin(t, 0, "state", first, "web", "--json"); got != want {
		t.Errorf("as JSON: %s", got)
	}
	if got := admin(t, 0, "state", folder, "web2", "--no-advised"); !strings.Contains(got, "B_f.json") || strings.Contains(got, "A_f.json") {
		t.Errorf("with --no-advised: %s", got)
	}
	write("C_f.json", "{")
	if got := admin(t, 1, "state", folder, "--values"); !strings.Contains(got, "web1") || !strings.Contains(got, "C_f.json") {
		t.Errorf("with a damaged file: %s", got)
	}
}

func TestAdminAdvisories(t *testing.T) {
	p := fleetPair(t)
	advise := func(event, sender string, at int) {
		p.source.Publish("advice.x", nil, fmt.Appendf(nil, `{"event":%q,"value":%q,"replicator":"EAST","seen":1798870432,"timestamp":%d}`, event, sender, 1798870432+at))
	}
	if got := admin(t, 0, "adv", "ADVICE", "--server", p.sourceURL); got != "No advisories matched\n" {
		t.Errorf("of an empty stream: %s", got)
	}
	advise("timeout", "n2", 21)
	p.source.Publish("advice.junk", nats.Header{"Status": {"404"}}, nil)
	advise("new", "n1", 0)

	home := t.TempDir()
	natstest.Must(t, os.MkdirAll(filepath.Join(home, "nats", "context"), 0o700))
	natstest.Must(t, os.WriteFile(filepath.Join(home, "nats", "context", "east.json"), fmt.Appendf(nil, `{"url":%q}`, p.sourceURL), 0o600))
	follower := srtest.Start(t, []string{"XDG_CONFIG_HOME=" + home, "TZ=UTC"}, programs.SR(t), "admin", "advisories", "ADVICE", "--context", "east", "--since", "1h", "-f")
	follower.WaitOutput("n2")

	got := admin(t, 0, "advisories", "ADVICE", "n1", "--json", "--since", "0", "--config", srtest.File(t, "sr.yaml", p.sampling("inspect_duration: 1h")))
	if a, err := advisor.Parse([]byte(got)); err != nil || a.Value != "n1" || !strings.Contains(got, `"subject":"advice.x"`) {
		t.Errorf("as JSON: %s", got)
	}
	if got := admin(t, 1, "advisories", "MISSING", "--server", p.sourceURL); !strings.Contains(got, "MISSING") {
		t.Errorf("of a missing stream: %s", got)
	}

	p.source.Stop()
	if got := admin(t, 1, "advisories", "ADVICE", "--server", strings.Replace(p.sourceURL, "//", "//u:hunter2@", 1)); strings.Contains(got, "hunter2") {
		t.Errorf("with no server: %s", got)
	}
	p.source.Start()
	advise("expire", "n2", 42)
	follower.WaitOutput("expire")
	follower.Stop()
	if want := []string{
		"[2027-01-02 06:13:52] new n1 seen 0s earlier on EAST",
		"[2027-01-02 06:14:13] timeout n2 seen 21s earlier on EAST",
		"[2027-01-02 06:14:34] expire n2 seen 42s earlier on EAST", "",
	}; !slices.Equal(strings.Split(follower.Stdout(), "\n"), want) {
		t.Errorf("following printed %s", follower.Stdout())
	}
}

func TestAdminGossip(t *testing.T) {
	p := fleetPair(t)
	config := p.sampling("inspect_duration: 1h")
	replicate(t, config)
	text := start(t, "admin", "gossip", "--server", p.sourceURL)
	asJSON := start(t, "admin", "gossip", "--json", "--config", srtest.File(t, "sr.yaml", config))
	natstest.Eventually(t, natstest.Patience, "gossip", func() bool {
		natstest.Must(t, p.source.Conn.Publish("choria.stream-replicator.sync.ORDERS.EAST", []byte("junk")))
		p.report(1)
		return text.Line(`^\[ORDERS.EAST\] size: 15 .* n0$`) != "" && asJSON.Line(`"size":15,"value":"n0","flow":"ORDERS.EAST"}$`) != ""
	})
	text.Stop()
	asJSON.Stop()
}
