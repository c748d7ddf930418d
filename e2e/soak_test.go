//go:build soak

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// What three nodes together may gain over the faults that they live through, and what each may hold.
const (
	goroutineSlack = 15
	heapSlack      = 16 << 20
	residentLimit  = 200 << 20
)

func TestSoak(t *testing.T) {
	count := max(*faultsFlag, 1)
	s := newStorm(t, layout{
		sourceServers: 3, targetServers: 3, nodes: 3, settings: []string{elected}, foreignEvery: 10 * time.Millisecond,
		targetJetStream: fmt.Sprintf("max_file_store: %dMB", 64+count), diskSize: (256 + 2*count) << 20,
	})
	survivable := slices.Concat(
		linkFaults(), electionFaults(), serverFaults("source"), serverFaults("target"), leaderFaults("source"), leaderFaults("target"),
		[]fault{silence("source"), silence("target"), fullDisk("source"), fullDisk("target"), {"reach the target's max_file_store", (*storm).reachStorageLimit}},
	)

	// A leak only shows in a process that lives, so the second half kills none.
	s.inflict(count-count/2, survivable, processFaults(), processFaults())
	s.waitForTakeover()
	before := s.footprint()
	s.inflict(max(count/2, 1), survivable)
	s.traffic.finish(s.target)

	var after footprint
	natstest.Eventually(t, natstest.Patience, fmt.Sprintf("the nodes to return to %+v", before), func() bool {
		time.Sleep(time.Second)
		after = s.footprint()
		t.Logf("before %+v, after %+v", before, after)
		return after.goroutines <= before.goroutines+goroutineSlack && after.heap <= before.heap+heapSlack
	})
	if after.largestResident > residentLimit {
		t.Errorf("a node holds %d MiB", after.largestResident>>20)
	}

	verify := start(t, "verify", "--config", srtest.File(t, "sr.yaml", pairOf(t, s.source, s.target).config()))
	if status := verify.WaitWithin(recovery); status != 0 {
		t.Errorf("sr verify exited with %d", status)
	}
	t.Log(verify.Stdout())
}

// TestSoakOfOtherPaths gives a share of the faults to each way of writing that default settings do not take.
func TestSoakOfOtherPaths(t *testing.T) {
	const ms = time.Millisecond
	// Between two jobs so far apart, a process that has given way comes back to the durable.
	const sparse = 3500 * ms
	for name, l := range map[string]layout{
		"no fast batches":         {settings: []string{"no_target_create: true"}, foreignEvery: 10 * ms, roundTrip: 2 * ms, interval: 20 * ms},
		"ephemeral":               {settings: []string{"ephemeral: true"}, foreignEvery: 10 * ms},
		"the publisher's ids":     {settings: []string{"keep_msg_id: true"}},
		"no room for our headers": {tight: true, roundTrip: 10 * ms},
		"a crowded subject":       {foreignEvery: ms},
		"rivals":                  {nodes: 2, foreignEvery: 10 * ms},
		"rivals on a work queue":  {nodes: 2, retention: jetstream.WorkQueuePolicy},

		"a replica":                 {settings: []string{asReplica, "target_replicas: 3"}},
		"a replica on one server":   {settings: []string{asReplica, "target_replicas: 1"}},
		"rivals on a replica":       {nodes: 2, settings: []string{asReplica, "target_replicas: 3"}},
		"a replica of a work queue": {retention: jetstream.WorkQueuePolicy, settings: []string{asReplica, "target_replicas: 3"}, roundTrip: 4 * ms},

		"a work queue as the target":         {targetRetention: jetstream.WorkQueuePolicy},
		"an interest target":                 {targetRetention: jetstream.InterestPolicy},
		"a work queue whose servers restart": {targetRetention: jetstream.WorkQueuePolicy, forgetsIDs: true},
		"a hot key":                          {hotKey: true},
		"rivals into a work queue":           {nodes: 2, targetRetention: jetstream.WorkQueuePolicy},
		"rivals into an interest stream":     {nodes: 2, targetRetention: jetstream.InterestPolicy},
		"rivals on a hot key":                {nodes: 2, hotKey: true, interval: 2 * ms, roundTrip: 2 * ms, farther: 40 * ms},
		"rivals on a sparse work queue":      {nodes: 2, retention: jetstream.WorkQueuePolicy, interval: sparse},
		"rivals on a sparse interest stream": {nodes: 2, retention: jetstream.InterestPolicy, interval: sparse, settings: []string{"no_target_create: true"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l.targetServers = 3
			s := newStorm(t, l)
			faults := slices.Concat(processFaults(), linkFaults(), serverFaults("source"), leaderFaults("target"))
			if l.targetRetention == jetstream.LimitsPolicy || l.forgetsIDs {
				faults = append(faults, serverFaults("target")...)
			}
			s.inflict(*faultsFlag/5, faults)
			s.finish()
		})
	}
}

func silence(end string) fault {
	return fault{"silence the link to the " + end, func(s *storm) {
		link := s.leader().links[end]
		link.Silence()
		s.pause(20 * time.Second)
		link.Heal()
	}}
}

// reachStorageLimit takes what is left of the target's storage for a few seconds.
func (s *storm) reachStorageLimit() {
	s.target.Stream(jetstream.StreamConfig{Name: "BALLAST", Replicas: len(s.target.Nodes)})
	ballast := make([]byte, 512<<10)
	natstest.Eventually(s.t, recovery, "the target to be full", func() bool {
		for {
			ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second)
			_, err := s.target.JS.Publish(ctx, "BALLAST", ballast)
			cancel()
			if err != nil {
				refusal, refused := errors.AsType[*jetstream.APIError](err)
				return refused && refusal.ErrorCode == jsapi.ServerFull
			}
		}
	})
	s.pause(5 * time.Second)
	s.target.DeleteStream("BALLAST")
}

// footprint is what the nodes hold together, after a garbage collection.
type footprint struct{ goroutines, heap, largestResident int }

func (s *storm) footprint() footprint {
	var sum footprint
	for _, node := range s.nodes {
		srtest.Scrape(s.t, node.monitor) // waits for the monitor
		response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/debug/pprof/heap?gc=1", node.monitor))
		natstest.Must(s.t, err)
		response.Body.Close()

		metrics := srtest.Scrape(s.t, node.monitor)
		sum.goroutines += int(metrics["go_goroutines"])
		sum.heap += int(metrics["go_memstats_heap_alloc_bytes"])
		sum.largestResident = max(sum.largestResident, int(metrics["process_resident_memory_bytes"]))
	}
	if sum.goroutines == 0 || sum.heap == 0 {
		s.t.Fatal("/metrics has no figures from the Go runtime")
	}
	return sum
}
