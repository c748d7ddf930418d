//go:build integration

package fill

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationFillOnOldServers(t *testing.T) {
	binaries := strings.Fields(os.Getenv("OLD_NATS_SERVERS"))
	if len(binaries) == 0 {
		t.Fatal("OLD_NATS_SERVERS must list the paths of older nats-server programs; make integration builds and sets them")
	}
	const current = "current"
	releases := map[string][]natstest.Option{current: nil}
	for _, binary := range binaries {
		releases[strings.TrimPrefix(filepath.Base(filepath.Dir(binary)), "nats-server-")] = []natstest.Option{natstest.Binary(binary)}
	}
	for source, from := range releases {
		for target, to := range releases {
			t.Run(source+" to "+target, func(t *testing.T) {
				t.Run("shapes", func(t *testing.T) { testPair(t, from, to, source == target) })
				t.Run("pending", func(t *testing.T) { testPending(t, from, to) })
				t.Run("origins", func(t *testing.T) { testOrigins(t, from, to) })
			})
		}
		if source == current {
			continue
		}
		t.Run(source, func(t *testing.T) {
			t.Run("cut", func(t *testing.T) { testCut(t, from...) })
			t.Run("stopped", func(t *testing.T) { testStopped(t, from...) })
			t.Run("killed", func(t *testing.T) { testKilled(t, from...) })
			if !strings.HasPrefix(source, "v2.10.") {
				t.Run("times to live", func(t *testing.T) { testTimesToLive(t, from...) })
			}
		})
	}
}
