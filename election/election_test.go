package election

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const key = "SR_EAST_DATA"

func TestTheKeyIsReleasedOnlyAfterWorkHasDrained(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	kv := f.bucket(0)
	a := f.start(site.URL(), Options{Host: "a", Lease: longLease})
	ctx, cancel := context.WithCancel(a.ctx)
	began, drained := make(chan context.Context, 1), make(chan struct{})
	a.leads.Go(func() {
		a.Lead(ctx, key, func(ctx context.Context) {
			began <- ctx
			<-drained
		})
	})
	work := <-began
	b := f.start(site.URL(), Options{Host: "b"}, key)
	b.knows(1)
	cancel()
	b.outlasts(2 * claimGrace)
	if cause := context.Cause(work); !errors.Is(cause, context.Canceled) || Tenure(work).Err() != nil || b.count() != 0 || b.Leader(key) != "a" {
		t.Errorf("while draining: cause %v, tenure %v, leader %q", cause, Tenure(work).Err(), b.Leader(key))
	}
	close(drained)
	b.holds(1)

	b.stop()
	if _, err := kv.Create(t.Context(), key, []byte("old")); err != nil {
		t.Errorf("another program cannot create the released key: %v", err)
	}
}

func TestAStandbyTakesOverWhateverTheTTL(t *testing.T) {
	t.Parallel()
	for _, ttl := range []time.Duration{0, 200 * time.Millisecond, time.Second, time.Hour} {
		t.Run(ttl.String(), func(t *testing.T) {
			t.Parallel()
			site := natstest.Server(t)
			f := newFleet(t, site)
			f.bucket(ttl)
			// One host name for both, as for two processes on a machine.
			a := f.start(site.URL(), Options{Host: "h"}, key)
			a.holds(1)
			b := f.start(site.URL(), Options{Host: "h"}, key)
			b.outlasts(DefaultLease + claimGrace)
			if f.starts() != 1 && a.losses() == 0 {
				t.Fatal("the standby led beside a live leader")
			}
			if b.count() == 1 {
				a, b = b, a
			}
			a.crash()
			b.holds(1)
		})
	}
}

func TestAStandbyComesAndGoesUnnoticed(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	a := f.start(site.URL(), Options{Host: "a", Lease: 5 * time.Second}, key)
	a.holds(1)
	b := f.start(site.URL(), Options{Host: "b"}, key)
	b.knows(1)
	b.stop()
	a.outlasts(claimGrace)
	if f.starts() != 1 || a.count() != 1 {
		t.Errorf("work started %d times", f.starts())
	}
}

func TestACutOffLeaderStopsBeforeItsSuccessorStarts(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f, link := newFleet(t, site), site.Link(0)
	a := f.start(link.URL(), Options{Host: "a"}, key)
	a.holds(1)
	b := f.start(site.URL(), Options{Host: "b", Lease: 5 * time.Second})
	var overlapped atomic.Bool
	b.leads.Go(func() {
		b.Lead(b.ctx, key, func(ctx context.Context) {
			a.mu.Lock()
			overlapped.Store(time.Now().Before(a.presence.expires))
			a.mu.Unlock()
			b.work(key)(ctx)
		})
	})
	b.knows(1)
	link.Silence()
	b.holds(1)
	if overlapped.Load() || a.losses() == 0 {
		t.Errorf("overlapped: %v; losses: %d", overlapped.Load(), a.losses())
	}
	natstest.Eventually(t, natstest.Patience, "the fault to be reported", func() bool { return a.Err() != nil })

	// Its renewals arrive late, as those of a frozen process do.
	starts := f.starts()
	link.Heal()
	natstest.Eventually(t, natstest.Patience, "it to follow", func() bool { return a.Err() == nil && a.Leader(key) == "b" })
	a.outlasts(claimGrace)
	if f.starts() != starts {
		t.Error("the key moved again")
	}
}

func TestARestartedNodeDoesNotWaitForALeaseThatHasRunOut(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	f.bucket(0)
	witness := f.start(site.URL(), Options{Host: "w"})
	a := f.start(site.URL(), Options{Host: "a"}, key)
	a.holds(1)
	a.crash()
	witness.outlasts(DefaultLease + claimGrace)

	again := f.start(site.URL(), Options{Host: "a"})
	again.knows(2)
	again.mu.Lock()
	defer again.mu.Unlock()
	if entry := again.view.entries[key]; !entry.taken || again.view.deadline(entry).After(again.watch.asked) {
		t.Errorf("it would wait until %v after it started", again.view.deadline(entry).Sub(again.watch.asked))
	}
}

func TestItSharesABucketWithTheOldTool(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	kv := f.bucket(2 * time.Second)
	revision, err := kv.Create(t.Context(), key, []byte("old"))
	natstest.Must(t, err)
	n := f.start(site.URL(), Options{Host: "new"}, key)
	renew := time.NewTicker(500 * time.Millisecond)
	defer renew.Stop()
	for range 6 {
		revision, err = kv.Update(t.Context(), key, []byte("old"), revision)
		natstest.Must(t, err)
		<-renew.C
	}
	if f.starts() != 0 || n.Leader(key) != "old" {
		t.Fatalf("started %d times; the leader is %q", f.starts(), n.Leader(key))
	}
	n.holds(1)
	for range 6 {
		if _, err := kv.Create(t.Context(), key, []byte("old")); !errors.Is(err, jetstream.ErrKeyExists) {
			t.Fatalf("the old tool's campaign: %v", err)
		}
		<-renew.C
	}
}

func TestWorkStopsWhenItsKeyIsTaken(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	kv := f.bucket(0)
	n := f.start(site.URL(), Options{Host: "a", Lease: longLease}, key, "other")
	n.holds(2)
	_, err := kv.Put(t.Context(), key, []byte("rival"))
	natstest.Must(t, err)
	n.holds(1)
	if n.losses() != 1 || n.Leader(key) != "rival" {
		t.Errorf("%d losses; the leader is %q", n.losses(), n.Leader(key))
	}
	natstest.Must(t, kv.Delete(t.Context(), key))
	n.holds(2)
}

// evenly waits until the nodes hold all the keys, and their counts differ by at most one.
func evenly(t *testing.T, keys int, nodes ...*node) {
	t.Helper()
	natstest.Eventually(t, natstest.Patience, "an even spread", func() bool {
		counts, sum := make([]int, len(nodes)), 0
		for i, n := range nodes {
			counts[i] = n.count()
			sum += counts[i]
		}
		return sum == keys && slices.Max(counts)-slices.Min(counts) <= 1
	})
}

func TestKeysSpreadEvenlyAndThenStay(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f, keys := newFleet(t, site), numbered("f", 1000)
	opts := Options{Lease: 5 * time.Second}
	a := f.start(site.URL(), opts, keys...)
	a.holds(1000)
	b, c := f.start(site.URL(), opts, keys...), f.start(site.Link(100*time.Millisecond).URL(), opts, keys...)
	evenly(t, 1000, a, b, c)
	starts := f.starts()
	a.outlasts(1500 * time.Millisecond)
	if moved := f.starts() - starts; moved != 0 {
		t.Errorf("%d keys moved in an even fleet", moved)
	}
	a.stop()
	evenly(t, 1000, b, c)
}

func TestKeysMoveOnlyToNodesThatWantThem(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f, shared, heartbeats := newFleet(t, site), numbered("shared", 3), HeartbeatKey("EAST")
	a := f.start(site.URL(), Options{Site: "EAST"}, slices.Concat(shared, numbered("own", 8), []string{heartbeats})...)
	a.holds(12)
	b := f.start(site.URL(), Options{Site: "EAST"}, append(shared, heartbeats)...)
	b.holds(3)
	a.holds(9)
}

func TestWorkThatReturnsGivesTheKeyToAnother(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	a := f.start(site.URL(), Options{Host: "a"})
	began, yield := make(chan struct{}, 2), make(chan struct{})
	a.leads.Go(func() {
		a.Lead(a.ctx, key, func(ctx context.Context) {
			began <- struct{}{}
			select {
			case <-yield:
			case <-ctx.Done():
			}
		})
	})
	<-began
	if a.Contested(key) {
		t.Error("contested with no other node")
	}
	b := f.start(site.URL(), Options{Host: "b"}, key)
	natstest.Eventually(t, natstest.Patience, "a contest", func() bool { return a.Contested(key) })
	yield <- struct{}{}
	b.holds(1)
	natstest.Eventually(t, natstest.Patience, "the first node to rest", func() bool { return !b.Contested(key) })

	a.mu.Lock() // as in a later rest, of which the first part is over
	a.campaigns[key].rest, a.campaigns[key].resting = longestRest, time.Now().Add(longestRest-firstRest)
	a.mu.Unlock()
	natstest.Eventually(t, natstest.Patience, "it to offer another try", func() bool { return b.Contested(key) })
	b.stop()
	natstest.Eventually(t, natstest.Patience, "the only node left to take it back", func() bool { return len(began) > 0 })
}

func TestElectorsShareTheirMetrics(t *testing.T) {
	t.Parallel()
	reg := prometheus.NewRegistry()
	opts := Options{Host: "h", Site: "EAST", Metrics: prometheus.WrapRegistererWithPrefix("p_", reg)}
	east, west := natstest.Server(t), natstest.Server(t)
	f := newFleet(t, west)
	_, err := f.bucket(0).Put(t.Context(), "two", []byte("old"))
	natstest.Must(t, err)
	newFleet(t, east).start(east.URL(), opts, "one").holds(1)
	opts.Lease = longLease
	standby := f.start(west.URL(), opts, "two")
	natstest.Eventually(t, natstest.Patience, "the metrics", func() bool {
		return nil == testutil.GatherAndCompare(reg, strings.NewReader(`
# HELP p_election_leader 1 while this node holds the key.
# TYPE p_election_leader gauge
p_election_leader{election="one",identity="h",replicator="EAST"} 1
p_election_leader{election="two",identity="h",replicator="EAST"} 0
`), "p_election_leader")
	})
	standby.stop()
	if series, err := testutil.GatherAndCount(reg); err != nil || series != 4 {
		t.Errorf("%d series are left for one key (%v)", series, err)
	}
}

func TestNewRefusesBadOptions(t *testing.T) {
	t.Parallel()
	nc := natstest.Server(t).Conn
	for want, opts := range map[string]Options{"a.b": {Bucket: "a.b"}, "shorter": {Lease: time.Millisecond}} {
		if _, err := New(nc, opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", opts, err)
		}
	}
}

func TestCallsForOneKeyTakeTurns(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	n := f.start(site.URL(), Options{Lease: longLease})
	first, cancel := context.WithCancel(n.ctx)
	n.leads.Go(func() { n.Lead(first, key, n.work(key)) })
	n.holds(1)
	n.leads.Go(func() { n.Lead(n.ctx, key, n.work(key)) })
	cancel()
	natstest.Eventually(t, natstest.Patience, "the second call's turn", func() bool { return f.starts() == 2 && n.count() == 1 })
}

func TestWorkThatWakesBeforeTheTimerSeesTheLeaseGone(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	n := f.start(site.URL(), Options{Lease: longLease}, key)
	n.holds(1)
	f.mu.Lock()
	work := f.working[key][0].ctx
	f.mu.Unlock()

	n.mu.Lock()
	defer n.mu.Unlock()
	n.presence.until.Store(new(time.Now()))
	if Tenure(work).Err() == nil || work.Err() == nil || !errors.Is(context.Cause(work), ErrLost) {
		t.Errorf("work goes on, or ends with %v", context.Cause(work))
	}
}
