package e2e

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// erase deletes a key at the source, and compacts the record of that.
func (b *buckets) erase(key string) {
	b.t.Helper()
	natstest.Must(b.t, b.from.Delete(b.t.Context(), key))
	natstest.Must(b.t, b.from.PurgeDeletes(b.t.Context(), jetstream.DeleteMarkersOlderThan(-1)))
}

func (b *buckets) emptySource() {
	stream, err := b.source.JS.Stream(b.t.Context(), "KV_A")
	natstest.Must(b.t, err)
	natstest.Must(b.t, stream.Purge(b.t.Context()))
}

func TestTheOldestKeyGoesIfItIsCompactedWhileStopped(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{})
	sr := b.replicate()
	b.copied()
	b.put("oldest", "1")
	b.put("kept", "1")
	b.expect(map[string]string{"oldest": "1", "kept": "1"})
	sr.Stop()
	b.erase("oldest")
	exits(t, 1, byFile(t, "verify", b.config(), "--wait", "0"), `extra: .*\$KV.B.oldest: the source no longer has this key`)

	b.replicate()
	b.expect(map[string]string{"kept": "1"})
	exits(t, 0, byFile(t, "verify", b.config()))
}

func TestACompactedKeyGoesThoughBothBucketsHaveAsManyKeys(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{})
	for _, key := range []string{"in.kept", "in.erased", "out"} {
		b.put(key, "1")
	}
	config := b.config("filter_subject: $KV.A.in.>")
	exits(t, 0, byFile(t, "copy", config))
	b.erase("in.erased")
	exits(t, 0, byFile(t, "copy", config))
	b.expect(map[string]string{"in.kept": "1"})
}

func TestTheKeysOfAnEmptiedSourceStayAndFailVerify(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{})
	b.put("before", "1")
	copying, verifying := byFile(t, "copy", b.config()), byFile(t, "verify", b.config(), "--wait", "0")
	exits(t, 0, copying)
	b.emptySource()
	exits(t, 1, verifying, "KV.B.before: the source no longer has this key")

	b.put("erased", "1")
	b.put("kept", "1")
	exits(t, 0, copying)
	b.erase("erased")
	exits(t, 0, copying)
	b.expect(map[string]string{"before": "1", "kept": "1"})

	natstest.Must(t, b.copied().Purge(t.Context(), "before"))
	exits(t, 0, verifying)
}

func TestAKeyThatExpiredOnlyAtTheSourceStaysAndPassesVerify(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{TTL: time.Hour})
	b.put("expired", "1")
	config := b.config("target_max_age: 2h")
	exits(t, 0, byFile(t, "copy", config))
	_, err := b.source.JS.UpdateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A", TTL: 100 * time.Millisecond})
	natstest.Must(t, err)
	natstest.Eventually(t, natstest.Patience, "the key to expire", func() bool { return b.source.Count("KV_A") == 0 })

	exits(t, 0, byFile(t, "copy", config))
	b.expect(map[string]string{"expired": "1"})
	exits(t, 0, byFile(t, "verify", config), "1 kept whose")
}
