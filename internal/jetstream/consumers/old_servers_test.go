//go:build integration

package consumers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationFollowerOnOldServers(t *testing.T) {
	binaries := strings.Fields(os.Getenv("OLD_NATS_SERVERS"))
	if len(binaries) == 0 {
		t.Fatal("OLD_NATS_SERVERS must list the paths of older nats-server programs; make integration builds and sets them")
	}
	for _, binary := range binaries {
		t.Run(filepath.Base(filepath.Dir(binary)), func(t *testing.T) { testFollower(t, natstest.Binary(binary)) })
	}
}
