package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// exits runs sr to its end, and requires this exit status and a line for each pattern.
func exits(t *testing.T, status int, args []string, patterns ...string) *srtest.Process {
	t.Helper()
	sr := start(t, args...)
	if got := sr.Wait(); got != status {
		t.Fatalf("sr %s: exit status %d, want %d", strings.Join(args, " "), got, status)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(sr.Output()) {
			t.Fatalf("sr %s: nothing matches %q", strings.Join(args, " "), pattern)
		}
	}
	return sr
}

// byFlags is a command on the pair's stream ORDERS, with no configuration.
func (p *pair) byFlags(command string, more ...string) []string {
	return append([]string{command, "ORDERS", "--from", p.sourceURL, "--to", p.targetURL}, more...)
}

// byFile is a command, which may be several words, on the text of a configuration.
func byFile(t *testing.T, command, config string, more ...string) []string {
	return append(append(strings.Fields(command), "--config", srtest.File(t, "sr.yaml", config)), more...)
}

func decode[T any](t *testing.T, sr *srtest.Process) (value T) {
	t.Helper()
	natstest.Must(t, json.Unmarshal([]byte(sr.Stdout()), &value))
	return value
}

// everything describes what sites hold, to show that it has not changed.
func everything(t *testing.T, sites ...*natstest.Site) (all string) {
	t.Helper()
	for _, site := range sites {
		streams := site.JS.ListStreams(t.Context())
		for info := range streams.Info() {
			config, err := json.Marshal(info.Config)
			natstest.Must(t, err)
			all += fmt.Sprintln(string(config), info.State.Msgs, info.State.LastSeq, info.State.Consumers)
		}
		natstest.Must(t, streams.Err())
	}
	return all
}

func TestEachMigrationCommandHasAnExample(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"check", "copy", "verify", "cutover", "admin dead-letters list", "admin dead-letters replay"} {
		exits(t, 0, append(strings.Fields(command), "--help"), `^\s+sr `+command+` `, `--json`)
	}
}

func TestFlowsAreGivenByFileOrByFlags(t *testing.T) {
	p := ordersPair(t, 1)
	exits(t, 1, []string{"copy", "ORDERS", "--from", p.sourceURL}, "--config FILE, or STREAM --from URL --to URL")
	exits(t, 2, p.byFlags("verify", "--fromm", "x"), "fromm")
	exits(t, 2, []string{"verify"}, "--config FILE")
	exits(t, 1, byFile(t, "cutover", p.config(), "--to", p.targetURL), "leave out --from, --to")
	exits(t, 1, byFile(t, "copy", p.config(), "OTHER"), "has no flow OTHER")
	exits(t, 1, p.byFlags("copy", "--filter", "a..b"), "--filter: is not a valid subject")
	exits(t, 1, p.byFlags("copy", "--rate-limit", "fast"), "--rate-limit")
	exits(t, 1, []string{"copy", "NONE", "--from", p.sourceURL, "--to", p.targetURL}, "source: stream NONE")
}

func TestSlipsOnTheCommandLineAreNamed(t *testing.T) {
	p := ordersPair(t, 1)
	p.source.Stream(jetstream.StreamConfig{Name: "KV_SET", Subjects: []string{"$KV.SET.>"}})
	p.target.Stream(orders())
	before := everything(t, p.source, p.target)
	ends := []string{"--from", p.sourceURL, "--to", p.targetURL}
	exits(t, 1, append([]string{"copy", "orders"}, ends...), `did you mean ORDERS\?`)
	exits(t, 1, append([]string{"copy", "SET"}, ends...), `did you mean KV_SET\?`)
	exits(t, 1, append([]string{"copy", "KV_SET", "--target-stream", "NEW"}, ends...), "is the stream KV_NEW")
	exits(t, 1, p.byFlags("copy", "--filter", "order.>"), "matches none of the subjects")
	exits(t, 2, p.byFlags("verify", "--filter", "order.>"), "matches none of the subjects")
	exits(t, 2, p.byFlags("verify", "--wait", "5"), "--wait takes a duration")
	exits(t, 1, p.byFlags("copy", "--name", "a b"), "--name: must have no spaces")
	for _, command := range []string{"copy", "cutover"} {
		if got := decode[struct{ Error string }](t, exits(t, 1, []string{command, "--json"})); !strings.Contains(got.Error, "--config") {
			t.Errorf("%s gives %+v", command, got)
		}
	}
	if everything(t, p.source, p.target) != before {
		t.Error("something was changed")
	}
	exits(t, 0, append([]string{"copy", "*", "--filter", "orders.>"}, ends...))
}

func TestAMisplacedURLKeepsItsPassword(t *testing.T) {
	p := ordersPair(t, 1)
	url := withLogin(p.sourceURL, "user:hunter2")
	for _, args := range [][]string{{"copy", "ORDERS", url}, byFile(t, "cutover", p.config(), url), {"--config=" + url}} {
		if sr := exits(t, 1, args, p.sourceURL); strings.Contains(sr.Output(), "hunter2") {
			t.Errorf("%v shows the password", args)
		}
	}
}
