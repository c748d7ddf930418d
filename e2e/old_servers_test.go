//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// onOldServers runs a test with each release of nats-server that has no fast batches and no consumer reset.
func onOldServers(t *testing.T, test func(t *testing.T, binary string)) {
	t.Parallel()
	binaries := strings.Fields(os.Getenv("OLD_NATS_SERVERS"))
	if len(binaries) == 0 {
		t.Fatal("OLD_NATS_SERVERS must list the paths of older nats-server programs; make integration builds and sets them")
	}
	for _, binary := range binaries {
		t.Run(filepath.Base(filepath.Dir(binary)), func(t *testing.T) {
			t.Parallel()
			test(t, binary)
		})
	}
}

func TestIntegrationFaultsWithAnOldTarget(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		// One message is in flight at a time, so the traffic has to be slower than the link.
		s := newStorm(t, layout{
			targetBinary: binary, targetServers: 3, foreignEvery: 10 * time.Millisecond,
			roundTrip: 4 * time.Millisecond, interval: 20 * time.Millisecond,
		})
		s.inflict(*faultsFlag, processFaults(), linkFaults(), serverFaults("target"), leaderFaults("target"))
		s.traffic.finish(s.target)
	})
}

func TestIntegrationFaultsWithAnOldSource(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		for _, retention := range retentions() {
			t.Run(retention.String(), func(t *testing.T) {
				t.Parallel()
				s := newStorm(t, layout{sourceBinary: binary, retention: retention})
				s.inflict(*faultsFlag, processFaults(), linkFaults(), serverFaults("source"))
				s.traffic.finish(s.target)
			})
		}
	})
}

func TestIntegrationNewStreamIsCreatedOnAnOldTarget(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		p := pairOf(t, natstest.Server(t), natstest.Server(t, natstest.Binary(binary)))
		cfg := orders()
		cfg.AllowMsgTTL, cfg.AllowAtomicPublish, cfg.AllowBatchPublish = true, true, true
		p.source.Stream(cfg)
		p.fill(1, 200)
		sr := p.replicate()
		p.expect(1, 200)
		sr.WaitOutput(`2\.14`)
	})
}

func TestIntegrationOldSourceKeepsTheFloorAndIsRecreated(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		p := pairOf(t, natstest.Server(t, natstest.Binary(binary)), natstest.Server(t))
		p.source.Stream(orders())
		p.fill(1, 100)
		sr := p.replicate()
		p.expect(1, 100)
		sr.Stop()

		natstest.Must(t, ordersOn(t, p.target).Purge(t.Context()))
		p.fill(101, 110)
		p.replicate()
		p.expect(101, 110)

		p.source.DeleteStream("ORDERS")
		p.source.Stream(orders())
		p.fill(111, 120)
		p.expect(101, 120)
	})
}

func TestIntegrationHeaderLinesArriveByteForByteOnOldServers(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) { testHeaderLines(t, natstest.Binary(binary)) })
}

// 2.10 stores a status on the first line of a header block, and the current server takes it off.
func TestIntegrationStatusLineIsNotDroppedInSilence(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		p := pairOf(t, natstest.Server(t, natstest.Binary(binary)), natstest.Server(t))
		p.source.Stream(orders())
		publishLines(p.source, 1, oddBlocks()["a status"].lines)
		stored := strings.TrimSuffix(string(p.source.Raw("ORDERS", 1).Header), "\r\n")
		p.fill(2, 2)
		config := p.config(toFile(t)...)
		sr := replicate(t, config)
		natstest.Eventually(t, natstest.Patience, "payload 2", func() bool { return p.target.Newest("ORDERS", "") == 2 })

		arrived := string(p.target.Raw("ORDERS", 1).Header)
		if strings.HasPrefix(arrived, stored) {
			exits(t, 0, byFile(t, "verify", config), "matches: 2 messages")
		} else if sr.Line(alarm) == "" {
			t.Logf("%q arrived as %q, with no warning", stored, arrived)
			exits(t, 1, byFile(t, "verify", config), "source sequence 1,")
		}
	})
}

// On these releases a restored stream keeps the creation time of its original.
func TestIntegrationOldTargetSeededFromABackup(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) { testSeededTarget(t, natstest.Binary(binary)) })
}
