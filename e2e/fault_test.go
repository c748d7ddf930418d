package e2e

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

var (
	seedFlag   = flag.Uint64("seed", 1, "seed of the fault tests; 0 picks one")
	faultsFlag = flag.Int("faults", 0, "faults in each fault test; 0 is one of each kind")
)

func TestFaults(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		layout layout
		faults [][]fault
	}{
		"one node to a cluster": {
			layout{targetServers: 3, foreignEvery: 10 * time.Millisecond},
			[][]fault{processFaults(), linkFaults(), serverFaults("source"), serverFaults("target"), leaderFaults("target")},
		},
		"a replicated work queue": {
			layout{sourceServers: 3, retention: jetstream.WorkQueuePolicy},
			[][]fault{processFaults(), linkFaults(), serverFaults("source"), serverFaults("target"), leaderFaults("source")},
		},
		"an interest stream": {
			layout{retention: jetstream.InterestPolicy, foreignEvery: 10 * time.Millisecond},
			[][]fault{processFaults(), linkFaults(), serverFaults("source"), serverFaults("target")},
		},
		"a replica on a cluster": {
			layout{targetServers: 3, nodes: 2, settings: []string{asReplica, "target_replicas: 3"}},
			[][]fault{processFaults(), linkFaults(), serverFaults("source"), serverFaults("target"), leaderFaults("target")},
		},
		"three elected nodes": {
			layout{sourceServers: 3, nodes: 3, settings: []string{elected}, foreignEvery: 10 * time.Millisecond},
			[][]fault{processFaults(), electionFaults(), leaderFaults("source")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStorm(t, c.layout)
			s.inflict(*faultsFlag, c.faults...)
			s.finish()
		})
	}
}

// layout is what a storm blows on. Its zero value is one node between two single servers.
type layout struct {
	sourceServers, targetServers, nodes int
	// sourceBinary and targetBinary are other releases of nats-server.
	sourceBinary, targetBinary string
	// targetJetStream goes in the jetstream block of the target's servers.
	targetJetStream string
	// diskSize, unless it is zero, gives each server a disk of its own that can be filled.
	diskSize  int
	retention jetstream.RetentionPolicy
	settings  []string
	// foreignEvery is the interval of another writer on one of the flow's subjects; zero is no such writer.
	foreignEvery time.Duration
	// tight leaves no room on the target for sr's headers on the larger payloads.
	tight bool
	// targetRetention, unless it is limits, gives the target a consumer that takes each copy away.
	targetRetention jetstream.RetentionPolicy
	// forgetsIDs restarts the servers of such a target. They then forget the ids of consumed copies, so repeats pass.
	forgetsIDs bool
	// hotKey makes each end a bucket with history 1, and each payload a value of one key.
	hotKey bool
	// roundTrip is to the target, and interval is between two payloads.
	roundTrip, interval time.Duration
	// farther is added to the round trip for each node after the first.
	farther time.Duration
}

// storm is a flow under steady traffic, and the faults that a seed picks for it.
// The seed fixes the faults and their order, but not what each one interrupts.
type storm struct {
	t              *testing.T
	rand           *rand.Rand
	source, target *natstest.Site
	nodes          []*stormNode
	traffic        *traffic
	elected        bool
	isReplica      bool
	stream         string
	// consumer or values has the record of a target that does not keep its copies.
	consumer   *liveConsumer
	values     *arrivals
	forgetsIDs bool
	// stopRemovals is set for a replica.
	stopRemovals func()
}

// stormNode is one sr, with links of its own.
type stormNode struct {
	*srtest.Process
	config  string
	monitor int
	links   map[string]*natstest.Link
}

func newStorm(t *testing.T, l layout) *storm {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("-seed %d", seed)
	// The servers are processes, so that they can die without a word.
	site := func(servers int, binary string, options ...natstest.Option) *natstest.Site {
		if binary == "" {
			binary = programs.NATSServer(t)
		}
		return natstest.Cluster(t, max(servers, 1), append(options, natstest.Binary(binary), natstest.Disks(l.diskSize))...)
	}
	s := &storm{
		t: t, forgetsIDs: l.forgetsIDs, elected: slices.Contains(l.settings, elected), isReplica: slices.Contains(l.settings, asReplica),
		rand:   rand.New(rand.NewPCG(seed, 0)),
		source: site(l.sourceServers, l.sourceBinary),
		target: site(l.targetServers, l.targetBinary, natstest.JetStream(l.targetJetStream)),
	}

	subject := ""
	if l.hotKey {
		s.makeBuckets()
		subject = hotKey
	} else {
		s.makeStreams(l)
	}

	for i := range max(l.nodes, 1) {
		p := pairOf(t, s.source, s.target)
		port, monitor := srtest.Monitor(t)
		node := &stormNode{monitor: port, links: map[string]*natstest.Link{
			"source": p.linkTo("source", 2*time.Millisecond),
			"target": p.linkTo("target", cmp.Or(l.roundTrip, 40*time.Millisecond)+time.Duration(i)*l.farther),
		}}
		node.config = srtest.Config("EAST", srtest.Flow(s.stream, p.sourceURL, p.targetURL, l.settings...)) + monitor + "profiling: true\n"
		node.Process = replicate(t, node.config)
		s.nodes = append(s.nodes, node)
	}
	if l.retention == jetstream.InterestPolicy && !s.isReplica { // it keeps nothing until then
		pairOf(t, s.source, s.target).waitStarted()
	}

	s.traffic = startTrafficOn(t, s.source, cmp.Or(l.interval, 4*time.Millisecond), subject)
	if s.isReplica {
		s.stopRemovals = startRemovals(t, s.source)
	}
	if l.foreignEvery > 0 {
		startForeignWriter(t, s.target, sharedSubject, l.foreignEvery)
	}
	return s
}

func (s *storm) makeStreams(l layout) {
	s.stream = "ORDERS"
	cfg := ordersWith(l.targetRetention)
	cfg.Replicas = l.targetServers
	if l.tight {
		cfg.MaxMsgSize = largePayload + 60
	}
	if !s.isReplica {
		cfg.AllowBatchPublish = s.target.Conn.ConnectedServerVersion() == server.VERSION // an old one does not know it
		s.target.Stream(cfg)
	}
	if l.targetRetention != jetstream.LimitsPolicy {
		s.consumer = startConsumer(s.t, s.target, "")
	}
	cfg = ordersWith(l.retention)
	cfg.Replicas = l.sourceServers
	cfg.Duplicates = recovery
	s.source.Stream(cfg)
}

func (s *storm) makeBuckets() {
	s.stream = "KV_A"
	_, err := s.source.JS.CreateKeyValue(s.t.Context(), jetstream.KeyValueConfig{Bucket: "A", Replicas: len(s.source.Nodes)})
	natstest.Must(s.t, err)
	s.values = watchedBucket(s.t, s.target)
}

// finish ends the traffic, and audits what the target has stored.
func (s *storm) finish() {
	s.t.Helper()
	switch {
	case s.isReplica:
		s.finishReplica()
	case s.forgetsIDs:
		s.consumer.expectAtLeastOnce(s.traffic.end())
	case s.consumer != nil:
		s.consumer.expect(1, s.traffic.end())
	case s.values != nil:
		// A value that is stored while the test's client reconnects goes unseen, so the last must come later.
		s.waitForProgress()
		s.values.expectRising(s.traffic.end())
	default:
		s.traffic.finish(s.target)
	}
}

// inflict deals count faults from a shuffled deck, so that every kind comes up before any comes again.
func (s *storm) inflict(count int, kinds ...[]fault) {
	var deck []fault
	for _, kind := range kinds {
		deck = append(deck, kind...)
	}
	for i := range cmp.Or(count, len(deck)) {
		if i%len(deck) == 0 {
			s.rand.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		// Most faults hit a flow that is copying, and the rest one that is still recovering.
		if i == 0 || s.rand.IntN(4) > 0 {
			s.waitForProgress()
		}
		s.pause(300 * time.Millisecond)
		next := deck[i%len(deck)]
		s.t.Logf("%s fault %d: %s", time.Now().Format("15:04:05.000"), i+1, next.name)
		next.inflict(s)
	}
	for _, node := range s.nodes {
		if !node.Running() {
			s.t.Fatalf("process %d ended of its own accord", node.PID())
		}
	}
}

// pause lasts a random time, so that faults start and end at any point of the flow's work.
func (s *storm) pause(longest time.Duration) {
	time.Sleep(time.Duration(s.rand.Int64N(int64(longest))))
}

func (s *storm) waitForProgress() {
	s.t.Helper()
	switch {
	case s.consumer != nil:
		s.consumer.waitFor(s.consumer.newest() + 1)
	case s.values != nil:
		s.values.waitFor(s.values.newest() + 1)
	default:
		before := waitForCopyAfter(s.t, s.target, 0)
		waitForCopyAfter(s.t, s.target, before)
	}
}

// waitForTakeover waits for a payload that was published after the call, which the last leader cannot have sent.
func (s *storm) waitForTakeover() {
	s.t.Helper()
	waitForCopyAfter(s.t, s.target, int(s.source.Info("ORDERS").State.LastSeq)+100)
}

// leader waits for a node to lead the flow, and returns it. With no election, it picks any.
func (s *storm) leader() *stormNode {
	s.t.Helper()
	if !s.elected {
		return s.nodes[s.rand.IntN(len(s.nodes))]
	}
	var leader *stormNode
	natstest.Eventually(s.t, recovery, "a node to lead", func() bool {
		for _, node := range s.nodes {
			if srtest.Scrape(s.t, node.monitor)["election_leader"] > 0 {
				leader = node
			}
		}
		return leader != nil
	})
	return leader
}

func (s *storm) site(end string) *natstest.Site {
	if end == "source" {
		return s.source
	}
	return s.target
}
