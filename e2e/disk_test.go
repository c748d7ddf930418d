//go:build soak

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const noSpace = "no space left on device"

// fullDisk fills the disk under the leader of the stream at one end.
func fullDisk(end string) fault {
	return fault{"fill a disk of the " + end, func(s *storm) {
		s.runOutOfSpace([]*natstest.Node{s.site(end).Leader("ORDERS")}, func() { s.pause(5 * time.Second) })
	}}
}

// runOutOfSpace fills the servers' disks until one of their writes has failed, and meanwhile has returned.
// Such a server tells its clients nothing, and stores no more until it is restarted.
func (s *storm) runOutOfSpace(servers []*natstest.Node, meanwhile func()) {
	failures := func() (n int) {
		for _, server := range servers {
			n += strings.Count(server.Log(), noSpace)
		}
		return n
	}
	before := failures()
	natstest.Eventually(s.t, recovery, "a write to fail", func() bool {
		for _, server := range servers { // again, since a server frees some as it goes
			server.Disk.Fill()
		}
		return failures() > before
	})
	meanwhile()
	for _, server := range servers {
		server.Disk.Free()
		server.Restart()
	}
}

func TestSoakWithEveryDiskOfTheTargetFull(t *testing.T) {
	t.Parallel()
	for name, servers := range map[string]int{"one server": 1, "three servers": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStorm(t, layout{targetServers: servers, diskSize: 64 << 20, foreignEvery: 10 * time.Millisecond})
			s.waitForProgress()
			s.runOutOfSpace(s.target.Nodes, func() { s.nodes[0].WaitOutput(alarm, "target", "disk") })
			s.waitForTakeover()
			s.traffic.finish(s.target)
		})
	}
}

func TestSoakWithTheDeadLettersDiskFull(t *testing.T) {
	p := narrowPair(t)
	disk := natstest.NewDisk(t, 1<<20)
	disk.Fill()
	config := p.config("on_error: dead_letter", "dead_letter: {file: "+filepath.Join(disk.Dir, "letters.jsonl")+"}")
	replicate(t, config).WaitOutput(alarm, noSpace)
	p.expect(1, 2)

	disk.Free()
	p.target.WaitFor("ORDERS", 4)
	letters := decode[[]struct{ ID string }](t, exits(t, 0, byFile(t, "admin dead-letters list", config, "--json")))
	if copied := p.target.Numbers("ORDERS", ""); !slices.Equal(copied, []int{1, 2, 5, 6}) || len(letters) != 2 {
		t.Errorf("the target holds %v, and there are %d letters", copied, len(letters))
	}
}

func TestSoakWithTheStateStoresDiskFull(t *testing.T) {
	p := newPair(t)
	p.source.Stream(orders())
	disk := natstest.NewDisk(t, 1<<20)
	config := p.sampling("inspect_duration: 1h") + "state_store: " + disk.Dir + "\n"
	sr := replicate(t, config)
	p.report(10)
	p.expectSamples(10)
	sr.Stop()

	// The table that was saved before the disk filled must outlast the saves that fail.
	disk.Fill()
	sr = replicate(t, config)
	p.report(20)
	sr.WaitOutput(alarm, noSpace)
	p.expectSamples(20)
	sr.Kill()

	sr = replicate(t, config)
	sr.WaitOutput("loaded the table", "senders=10")
	p.report(30)
	sr.WaitOutput(alarm, noSpace)
	disk.Free()
	sr.WaitOutput("being saved again")
	p.expectSamples(30)
}
