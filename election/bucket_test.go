package election

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestALoneNodeCreatesTheBucketAndLeads(t *testing.T) {
	t.Parallel()
	for servers, replicas := range map[int]int{1: 1, 3: 3} {
		site := natstest.Server(t)
		if servers > 1 {
			site = natstest.Cluster(t, servers)
		}
		n := newFleet(t, site).start(site.URL(), Options{Host: "a"}, key)
		n.holds(1)
		if cfg := site.Info("KV_" + DefaultBucket).Config; cfg.MaxAge != 10*time.Second || cfg.Replicas != replicas {
			t.Errorf("TTL %v and %d replicas on %d servers", cfg.MaxAge, cfg.Replicas, servers)
		}
		kv, err := site.JS.KeyValue(t.Context(), DefaultBucket)
		natstest.Must(t, err)
		natstest.Eventually(t, natstest.Patience, "the key to name the host", func() bool {
			entry, err := kv.Get(t.Context(), key)
			return err == nil && string(entry.Value()) == "a" && n.Leader(key) == "a" && n.Err() == nil
		})
		n.stop()
	}
}

func TestABucketThatIsDeletedIsMadeAgain(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f, keys := newFleet(t, site), numbered("f", 4)
	a, b := f.start(site.URL(), Options{Host: "a"}, keys...), f.start(site.URL(), Options{Host: "b"}, keys...)
	evenly(t, 4, a, b)
	site.DeleteStream("KV_" + DefaultBucket)
	natstest.Eventually(t, natstest.Patience, "the keys to be written again", func() bool {
		return site.Count("KV_"+DefaultBucket) == len(keys)+2
	})
	evenly(t, 4, a, b)
	a.stop()
	b.holds(4)
}

func TestAnUnreachableBucketIsRetried(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	link := site.Link(0)
	link.Refuse()
	n := newFleet(t, site).start(link.URL(), Options{Lease: time.Second}, key)
	natstest.Eventually(t, natstest.Patience, "a fault", func() bool {
		return n.Err() != nil && strings.Contains(n.Err().Error(), "not connected")
	})
	link.Heal()
	n.holds(1)
	site.Stop()
	n.holds(0)
	site.Start()
	n.holds(1)
	natstest.Eventually(t, natstest.Patience, "the fault to clear", func() bool { return n.Err() == nil })
}

func TestItOutlivesTheServerThatLeadsTheBucket(t *testing.T) {
	t.Parallel()
	site := natstest.Cluster(t, 3)
	f, keys := newFleet(t, site), numbered("f", 4)
	a, b := f.start(site.URL(), Options{Host: "a"}, keys...), f.start(site.URL(), Options{Host: "b"}, keys...)
	evenly(t, 4, a, b)
	site.Leader("KV_" + DefaultBucket).Kill()
	a.outlasts(0)
	b.outlasts(0)
	evenly(t, 4, a, b)
	a.stop()
	b.holds(4)
}

func TestALongLinkKeepsTheLease(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	f.bucket(0)
	// The round trip is longer than the time between beats.
	n := f.start(site.Link(700*time.Millisecond).URL(), Options{Lease: 3 * time.Second}, key)
	n.holds(1)
	n.outlasts(2500 * time.Millisecond)
	if f.starts() != 1 {
		t.Errorf("work started %d times", f.starts())
	}
}

func TestARefusalIsReported(t *testing.T) {
	t.Parallel()
	for want, options := range map[string][]natstest.Option{
		"Permissions Violation":     {natstest.Config(`authorization {users: [{user: u, permissions: {publish: {deny: "$KV.>"}}}]}, no_auth_user: u`)},
		"maximum number of streams": {natstest.Config(`accounts {A: {jetstream: {max_streams: 1}, users: [{user: u}]}}, no_auth_user: u`)},
	} {
		site := natstest.Server(t, options...)
		site.Stream(jetstream.StreamConfig{Name: "OTHER"})
		n := newFleet(t, site).start(site.URL(), Options{Lease: time.Second}, key)
		natstest.Eventually(t, natstest.Patience, want, func() bool { return n.Err() != nil && strings.Contains(n.Err().Error(), want) })
	}
}

func TestABucketIsMadeInAnAccountThatDemandsALimit(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Config(`accounts {A: {jetstream: {max_bytes_required: true}, users: [{user: u}]}}, no_auth_user: u`))
	newFleet(t, site).start(site.URL(), Options{}, key).holds(1)
}

func TestTheDeadAreSweptFromABucketWithNoTTL(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	f.bucket(0)
	dead, alive := f.start(site.URL(), Options{}), f.start(site.URL(), Options{})
	alive.knows(1)
	dead.crash()
	alive.outlasts(DefaultLease / 2)

	alive.mu.Lock()
	alive.view.peers[dead.id].seen = time.Now().Add(-2 * forgetAfter)
	alive.sweptAt = time.Time{}
	alive.mu.Unlock()
	natstest.Eventually(t, natstest.Patience, "one presence to be left", func() bool { return site.Count("KV_"+DefaultBucket) == 1 })
}

func TestAnAccountThatMayNotWatchStillElects(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Config(`authorization {users: [{user: u, permissions: {publish: {deny: "$JS.API.CONSUMER.>"}}}]}, no_auth_user: u`))
	f := newFleet(t, site)
	f.bucket(3 * time.Second)
	a, b := f.start(site.URL(), Options{}, key), f.start(site.URL(), Options{}, key)
	natstest.Eventually(t, natstest.Patience, "one leader", func() bool { return a.count()+b.count() == 1 })
	if b.count() == 1 {
		a, b = b, a
	}
	natstest.Eventually(t, natstest.Patience, "the reason", func() bool {
		return b.Err() != nil && strings.Contains(b.Err().Error(), "may not publish to $JS.API.CONSUMER.CREATE")
	})
	a.crash()
	b.holds(1)
}
