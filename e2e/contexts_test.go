//go:build integration

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestIntegrationAContextStandsForEveryURL(t *testing.T) {
	p := prefixedPair(t)
	p.source.Stream(orders())
	p.target.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"beats"}})
	p.fill(1, 10)
	env := []string{"XDG_CONFIG_HOME=" + t.TempDir()}
	run := func(status int, program string, args ...string) *srtest.Process {
		t.Helper()
		process := srtest.Start(t, env, program, args...)
		if process.Wait() != status {
			t.Fatalf("%v: %s", args, process.Output())
		}
		return process
	}
	for name, url := range map[string]string{"east": p.source.URL(), "again": p.source.URL(), "central": p.target.URL()} {
		run(0, os.Getenv("NATS_CLI"), "context", "add", name, "--server", url, "--user", "sr", "--password", "sr", "--inbox-prefix", "replies.sr")
	}

	run(0, programs.SR(t), "copy", "ORDERS", "--from", "context://east", "--to", "context://central")
	p.expect(1, 10)
	run(0, programs.SR(t), "verify", "ORDERS", "--from", "context://east", "--to", "context://central")

	config := func(target string) string {
		return srtest.File(t, "sr.yaml", srtest.Config("EAST", srtest.Flow("ORDERS", "context://east", target, "leader_election_name: fleet"))+
			fmt.Sprintf("election: {url: %q}\nheartbeats: {url: %[1]q, subjects: [{subject: beats}]}\n", target))
	}
	p.target.DeleteStream("ORDERS")
	sr := srtest.Start(t, env, programs.SR(t), "replicate", "--config", config("context://central"))
	p.expect(1, 10)
	p.target.WaitFor("BEATS", 1)
	p.target.Info("KV_CHORIA_LEADER_ELECTION")
	sr.Stop()

	run(1, programs.SR(t), "check", "--offline", "--config", config("context://again")).WaitOutput("feed its own source")
	run(1, programs.SR(t), "check", "--offline", "--config", config("context://centre")).WaitOutput("target_url", "centre.json")
}
