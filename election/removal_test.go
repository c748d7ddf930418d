package election

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// oldRenewal is the longest that Choria Stream Replicator leads without a look at its key.
const oldRenewal = 750 * time.Millisecond

// removals are the ways in which a key can go without its holder's knowledge.
func removals(site *natstest.Site, kv jetstream.KeyValue) map[string]func(context.Context) error {
	purge := func(options ...jetstream.StreamPurgeOpt) func(context.Context) error {
		return func(ctx context.Context) error {
			stream, err := site.JS.Stream(ctx, "KV_"+DefaultBucket)
			if err != nil {
				return err
			}
			return stream.Purge(ctx, options...)
		}
	}
	return map[string]func(context.Context) error{
		"deleted":         func(ctx context.Context) error { return kv.Delete(ctx, key) },
		"purged":          func(ctx context.Context) error { return kv.Purge(ctx, key) },
		"subject purged":  purge(jetstream.WithPurgeSubject("$KV." + DefaultBucket + "." + key)),
		"bucket is empty": purge(),
	}
}

// campaign has the node ask for the key, and returns a wait for the time at which its work first began.
func (n *node) campaign() (began func() time.Time) {
	times := make(chan time.Time, 1)
	n.leads.Go(func() {
		n.Lead(n.ctx, key, func(ctx context.Context) {
			select {
			case times <- time.Now():
			default:
			}
			n.exclusive(key)(ctx)
		})
	})
	return func() time.Time {
		n.fleet.t.Helper()
		natstest.Eventually(n.fleet.t, natstest.Patience, "work to begin", func() bool { return len(times) > 0 })
		return <-times
	}
}

func TestAnOldLeaderIsWaitedForWhenItsKeyIsRemoved(t *testing.T) {
	t.Parallel()
	for how := range removals(nil, nil) {
		for _, when := range []string{"while watching", "before the start"} {
			t.Run(how+" "+when, func(t *testing.T) {
				t.Parallel()
				site := natstest.Server(t)
				f := newFleet(t, site)
				kv := f.bucket(time.Minute)
				var n *node
				if when == "while watching" {
					n = f.start(site.URL(), Options{})
					n.knows(0)
				}
				renewed := time.Now()
				_, err := kv.Create(t.Context(), key, []byte("old"))
				natstest.Must(t, err)
				if n != nil {
					natstest.Eventually(t, natstest.Patience, "the old leader to be seen", func() bool { return n.Leader(key) == "old" })
				}
				natstest.Must(t, removals(site, kv)[how](t.Context()))
				if n == nil {
					n = f.start(site.URL(), Options{})
				}
				if waited := n.campaign()().Sub(renewed); waited < 2*oldRenewal {
					t.Errorf("it led %v after the old leader's last renewal", waited)
				}
			})
		}
	}
}

func TestAKeyThatIsMissingBesideAnOldNodesOthersIsWaitedFor(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	renewed := time.Now()
	_, err := f.bucket(time.Minute).Create(t.Context(), "other", []byte("old"))
	natstest.Must(t, err)
	if waited := f.start(site.URL(), Options{}).campaign()().Sub(renewed); waited < 2*oldRenewal {
		t.Errorf("it led after %v", waited)
	}
}

func TestACutOffLeaderIsWaitedForWhenItsKeyIsRemoved(t *testing.T) {
	t.Parallel()
	for how := range removals(nil, nil) {
		for _, when := range []string{"while watching", "before the start"} {
			if how == "bucket is empty" && when == "before the start" {
				continue // nothing is left to state the leader's lease
			}
			t.Run(how+" "+when, func(t *testing.T) {
				t.Parallel()
				site := natstest.Server(t)
				f, link := newFleet(t, site), site.Link(0)
				kv := f.bucket(time.Minute)
				leader := f.start(link.URL(), Options{Host: "a", Lease: 2 * foreignTimeout}, key)
				leader.holds(1)
				leader.outlasts(foreignTimeout)
				var standby *node
				if when == "while watching" {
					standby = f.start(site.URL(), Options{})
					standby.knows(1)
				}
				link.Silence()
				natstest.Must(t, removals(site, kv)[how](t.Context()))
				if standby == nil {
					standby = f.start(site.URL(), Options{})
				}
				began := standby.campaign()()
				leader.mu.Lock()
				defer leader.mu.Unlock()
				if early := leader.presence.expires.Sub(began); early > 0 {
					t.Errorf("it led %v before the leader's lease ran out", early)
				}
			})
		}
	}
}

func TestALeaderTakesItsDeletedKeyBackWithoutWaiting(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	kv := f.bucket(0)
	leader := f.start(site.URL(), Options{Lease: longLease}, key)
	leader.holds(1)
	f.start(site.URL(), Options{Lease: longLease}, key).knows(1)
	natstest.Must(t, kv.Delete(t.Context(), key))
	natstest.Eventually(t, natstest.Patience, "a second term", func() bool { return f.starts() == 2 && leader.count() == 1 })
}

func TestAReleasedKeyIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	f := newFleet(t, site)
	f.bucket(0)
	leader := f.start(site.URL(), Options{Lease: longLease})
	ctx, release := context.WithCancel(leader.ctx)
	leader.leads.Go(func() { leader.Lead(ctx, key, leader.work(key)) })
	leader.holds(1)
	watching := f.start(site.URL(), Options{})
	watching.knows(1)
	release()
	natstest.Eventually(t, natstest.Patience, "the release", func() bool { return watching.Leader(key) == "" })

	late := f.start(site.URL(), Options{})
	late.knows(2)
	for _, n := range []*node{watching, late} {
		n.mu.Lock()
		if deadline := n.view.deadline(n.view.entry(key)); !deadline.IsZero() {
			t.Errorf("it would wait for %v", time.Until(deadline))
		}
		n.mu.Unlock()
	}
}
