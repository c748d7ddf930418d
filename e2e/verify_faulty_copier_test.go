//go:build integration

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// buildWithFaults builds sr with a statement put at the start of some functions. Each fault is a file, a function and that statement.
func buildWithFaults(t *testing.T, faults ...[3]string) string {
	dir, replaced := t.TempDir(), map[string]string{}
	for _, fault := range faults {
		path, err := filepath.Abs("../" + fault[0])
		natstest.Must(t, err)
		text, err := os.ReadFile(path)
		natstest.Must(t, err)
		before, after, found := strings.Cut(string(text), fault[1])
		if !found {
			t.Fatalf("%s has no %s", fault[0], fault[1])
		}
		replaced[path] = filepath.Join(dir, filepath.Base(path))
		faulty := before + fault[1] + strings.Replace(after, "{\n", "{\n"+fault[2]+"\n", 1)
		natstest.Must(t, os.WriteFile(replaced[path], []byte(faulty), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	natstest.Must(t, err)
	program := filepath.Join(dir, "sr")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-overlay", srtest.File(t, "overlay.json", string(overlay)), "-o", program, "../cmd/sr")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// The faulty program both copies and verifies, so whatever the two share is wrong for both.
func TestIntegrationVerifyCatchesAFaultOfTheCopier(t *testing.T) {
	t.Parallel()
	program := buildWithFaults(t,
		[3]string{"internal/jetstream/provenance/headers.go", ") Rename(", `if name == "Nats-Custom" { return "" }`},
		[3]string{"internal/jetstream/provenance/body.go", ") Translate(", `if string(body) == "translated" { return body[1:] }`},
		[3]string{"internal/nats/subjects/mapping.go", ") Apply(", `if subject == "orders.mapped" { return "orders.wrong" }`},
		[3]string{"internal/nats/header/header.go", "func Lines(", `block = bytes.ReplaceAll(block, []byte("Split: 1\r\n"), nil)`},
		[3]string{"internal/nats/streamread/payloads.go", ") keep(", `if string(body) == "misread" { body = body[1:] }`},
		[3]string{"internal/nats/streamread/feed.go", ") deliver(", `if string(msg.Body) == "skipped" { f.dseq++; return nil }`},
	)
	for _, c := range []struct {
		subject, body string
		header        nats.Header
		status        int
		want          string
	}{
		{"orders.new", "sound", nil, 0, "matches: 41"},
		{"orders.new", "renamed", nats.Header{"Nats-Custom": {"1"}}, 1, "the header Nats-Custom differs"},
		{"orders.new", "split", nats.Header{"Split": {"1"}, nats.MsgIdHdr: {"1"}}, 1, "the header Split differs"},
		{"orders.new", "translated", nil, 1, "the body differs"},
		{"orders.mapped", "mapped", nil, 1, "the subject should be orders.mapped"},
		{"orders.new", "misread", nil, 2, "two ways of reading sequence 21"},
		{"orders.new", "skipped", nil, 2, "only 40 were read"},
	} {
		t.Run(c.body, func(t *testing.T) {
			p := ordersPair(t, 20)
			p.source.Publish(c.subject, c.header, []byte(c.body))
			p.fill(21, 40)
			if status := srtest.Start(t, nil, program, p.byFlags("copy")...).Wait(); status != 0 {
				t.Fatalf("copy: exit status %d", status)
			}
			verify := srtest.Start(t, nil, program, p.byFlags("verify", "--wait", "0s")...)
			if status := verify.Wait(); status != c.status || !strings.Contains(verify.Output(), c.want) {
				t.Fatalf("verify: exit status %d, want %d and %q", status, c.status, c.want)
			}
		})
	}
}
