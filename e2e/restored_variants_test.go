package e2e

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// Most of these are cases of testSeededTarget, in which a backup is used more than once or has aged.

func chainFromOneBackup(t *testing.T, p *pair, options ...natstest.Option) {
	p.seedWithTen(jetstream.LimitsPolicy)
	third, fourth := natstest.Server(t, options...), natstest.Server(t, options...)
	p.seed(third, "ORDERS")
	p.seed(fourth, "ORDERS")
	p.fill(11, 40)
	config := srtest.Config("SITE",
		srtest.Flow("ORDERS", p.sourceURL, p.targetURL, "name: first"),
		srtest.Flow("ORDERS", p.targetURL, third.URL(), "name: second"),
		srtest.Flow("ORDERS", third.URL(), fourth.URL(), "name: third"))
	replicate(t, config)
	fourth.Expect("ORDERS", "", 1, 40)
	p.fill(41, 41)
	fourth.Expect("ORDERS", "", 1, 41)
	exits(t, 0, byFile(t, "verify", config), "matches: 41 messages")
}

// seedBucket gives both ends the same keys, by a backup.
func (p *pair) seedBucket(keys ...string) jetstream.KeyValue {
	kv, err := p.source.JS.CreateKeyValue(p.t.Context(), jetstream.KeyValueConfig{Bucket: "B"})
	natstest.Must(p.t, err)
	for _, key := range keys {
		_, err := kv.PutString(p.t.Context(), key, "old")
		natstest.Must(p.t, err)
	}
	p.seed(p.target, "KV_B")
	return kv
}

func backFlowKeepsANewerValue(t *testing.T, p *pair) {
	kv := p.seedBucket("cold", "hot")
	_, err := kv.PutString(t.Context(), "hot", "new")
	natstest.Must(t, err)
	_, err = openBucket(t, p.target, "B").PutString(t.Context(), "theirs", "new")
	natstest.Must(t, err)

	back := srtest.Flow("KV_B", p.targetURL, p.sourceURL)
	if sharesID := p.source.Info("KV_B").Created.Equal(p.target.Info("KV_B").Created); sharesID {
		replicate(t, srtest.Config("SITE", back)).WaitOutput("set start_sequence")
		back = srtest.Flow("KV_B", p.targetURL, p.sourceURL, "name: told", "start_sequence: 3")
	}
	replicate(t, srtest.Config("SITE", back))
	p.source.WaitFor("KV_B", 3)
	hot, err := kv.Get(t.Context(), "hot")
	natstest.Must(t, err)
	if string(hot.Value()) != "new" {
		t.Fatalf("the key has gone back to %q", hot.Value())
	}
}

func backFlowOfABackupThatIsGone(t *testing.T, p *pair) {
	cfg := orders()
	cfg.MaxMsgs = 10
	p.source.Stream(cfg)
	p.fill(1, 10)
	p.seedTarget()
	p.fill(11, 20)
	replicate(t, srtest.Config("SITE", srtest.Flow("ORDERS", p.targetURL, p.sourceURL))).WaitOutput("set start_sequence")
	p.source.Expect("ORDERS", "", 11, 20)
}

func sweepOfARestoredBucket(t *testing.T, p *pair) {
	kv := p.seedBucket("first", "gone", "last")
	natstest.Must(t, kv.Delete(t.Context(), "gone"))
	natstest.Must(t, kv.PurgeDeletes(t.Context(), jetstream.DeleteMarkersOlderThan(-1)))
	exits(t, 0, byFile(t, "copy", srtest.Config("SITE", srtest.Flow("KV_B", p.sourceURL, p.targetURL))))
	if _, err := openBucket(t, p.target, "B").Get(t.Context(), "gone"); !errors.Is(err, jetstream.ErrKeyNotFound) || p.target.Count("KV_B") != 2 {
		t.Fatalf("the target has %d keys, and the deleted one gives %v", p.target.Count("KV_B"), err)
	}
}

func TestFormerMirrorOfAPartIsNoBackup(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Server(t))
	p.source.Stream(orders())
	p.fill(1, 5)
	p.source.Fill("orders.paid", 6, 6, 100)
	p.source.Stream(jetstream.StreamConfig{Name: "PAID", Mirror: &jetstream.StreamSource{Name: "ORDERS", FilterSubject: "orders.paid"}})
	p.source.WaitFor("PAID", 1)
	p.seed(p.target, "PAID")
	_, err := p.target.JS.UpdateStream(t.Context(), jetstream.StreamConfig{Name: "PAID", Subjects: []string{"orders.>"}})
	natstest.Must(t, err)
	exits(t, 0, byFile(t, "check", p.config("target_stream: PAID")), "only 1 of 6")
	p.replicate("target_stream: PAID").WaitOutput("only 1 of 6")
}
