package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestVersionGoesToStandardOutput(t *testing.T) {
	t.Parallel()
	sr := start(t, "--version")
	if status := sr.Wait(); status != 0 || strings.TrimSpace(sr.Stdout()) == "" {
		t.Errorf("exit status %d and version %q", status, sr.Stdout())
	}
}

func TestWrongUseIsExplained(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "missing", "file")
	nowhere := srtest.Flow("ORDERS", "nats://"+natstest.FreeAddr(t), "nats://"+natstest.FreeAddr(t))
	for name, c := range map[string]struct {
		args []string
		want string
	}{
		"no arguments":    {nil, "--config"},
		"unknown command": {[]string{"replicat"}, "replicat"},
		"missing file":    {[]string{"--config", missing}, missing},
		"unwritable log":  {[]string{"--config", srtest.File(t, "sr.yaml", srtest.Config("EAST", nowhere)+"logfile: "+missing)}, missing},
		"negative for":    {[]string{"demo", "--for=-5s"}, "--for"},
	} {
		t.Run(name, func(t *testing.T) {
			sr := start(t, c.args...)
			if status := sr.Wait(); status == 0 || !strings.Contains(sr.Stderr(), c.want) {
				t.Errorf("exit status %d, want a failure that names %s", status, c.want)
			}
		})
	}
}

func TestBadConfigurationListsEveryMistake(t *testing.T) {
	t.Parallel()
	sr := replicate(t, fmt.Sprintf(`name: EAST
monitor_prot: 8080
streams:
  - stream: ORDERS
    source_url: nats://%s
    target_url: nats://%s
    filter_subjcet: orders.new
    max_age: soon
`, natstest.FreeAddr(t), natstest.FreeAddr(t)))
	if status := sr.Wait(); status == 0 {
		t.Error("exit status 0")
	}
	sr.WaitOutput(`\b2\b`, "monitor_prot", "monitor_port")
	sr.WaitOutput(`\b7\b`, "filter_subjcet", "filter_subject")
	sr.WaitOutput(`\b8\b`, "max_age")
}

func TestConfigurationAsPeopleSaveIt(t *testing.T) {
	p := ordersPair(t, 10)
	text := fmt.Sprintf(`Name: EAST
STREAMS:
  - &first
    Stream: ORDERS
    Source_URL: %s
    target_url: %s
    MAX_AGE: 1d12h
  - <<: *first
    name: second
    target_stream: SECOND
    target_subject_prefix: second
`, p.sourceURL, p.targetURL)
	replicate(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	p.expect(1, 10)
	p.target.Expect("SECOND", "", 1, 10)
}

func TestLogFileIsAppendedToAsJSONLines(t *testing.T) {
	p := ordersPair(t, 10)
	path := srtest.File(t, "sr.log", `{"msg":"earlier"}`+"\n")
	sr := replicate(t, p.config()+"logfile: "+path)
	p.expect(1, 10)
	sr.Stop()

	text, err := os.ReadFile(path)
	natstest.Must(t, err)
	var messages []string
	for line := range strings.Lines(string(text)) {
		var entry struct{ Msg string }
		natstest.Must(t, json.Unmarshal([]byte(line), &entry))
		messages = append(messages, entry.Msg)
	}
	if len(messages) < 2 || messages[0] != "earlier" || sr.Output() != "" {
		t.Errorf("the file has %q and the terminal %q", messages, sr.Output())
	}
}

func TestLogLevelYieldsToDebug(t *testing.T) {
	t.Parallel()
	for wantInfo, args := range map[bool][]string{true: {"--debug"}, false: nil} {
		t.Run(fmt.Sprint("debug=", wantInfo), func(t *testing.T) {
			p := ordersPair(t, 10)
			sr := replicate(t, p.config()+"loglevel: warn", args...)
			p.expect(1, 10)
			sr.Stop()
			if line := sr.Line("level=INFO"); (line != "") != wantInfo {
				t.Errorf("the first INFO line is %q", line)
			}
		})
	}
}

func TestDemoComparesItsStreams(t *testing.T) {
	t.Parallel()
	sr := start(t, "demo", "--for", "1s")
	if status := sr.Wait(); status != 0 || sr.Line(`[1-9][\d,]* messages`, "match") == "" {
		t.Errorf("exit status %d", status)
	}
}

func TestDemoCopiesAUsersMessageAndCleansUp(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	sr := srtest.Start(t, []string{"TMPDIR=" + scratch}, programs.SR(t), "demo")
	connect := func(end string) *nats.Conn {
		conn, err := nats.Connect(regexp.MustCompile(`nats://\S+`).FindString(sr.WaitOutput(end, "nats://127.0.0.1")))
		natstest.Must(t, err)
		t.Cleanup(conn.Close)
		return conn
	}
	source, target := connect("source"), connect("target")
	copies, err := target.SubscribeSync("orders.mine")
	natstest.Must(t, err)
	natstest.Must(t, target.Flush())
	natstest.Must(t, source.Publish("orders.mine", []byte("hello")))
	m, err := copies.NextMsg(natstest.Patience)
	natstest.Must(t, err)
	sr.WaitOutput(`copied [1-9]`)

	sr.Signal(syscall.SIGINT)
	status := sr.Wait()
	left, err := os.ReadDir(scratch)
	natstest.Must(t, err)
	if string(m.Data) != "hello" || status != 0 || len(left) > 0 {
		t.Errorf("received %q; exit status %d; left behind %v", m.Data, status, left)
	}
}
