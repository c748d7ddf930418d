package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// buckets is a flow from the KV bucket A to one that is called name.
type buckets struct {
	*pair
	from jetstream.KeyValue
	name string
}

func newBuckets(t *testing.T, name string, cfg jetstream.KeyValueConfig) *buckets {
	t.Helper()
	b := &buckets{pair: newPair(t), name: name}
	cfg.Bucket = "A"
	var err error
	b.from, err = b.source.JS.CreateKeyValue(t.Context(), cfg)
	natstest.Must(t, err)
	return b
}

func (b *buckets) config(settings ...string) string {
	return srtest.Config("EAST", srtest.Flow("KV_A", b.sourceURL, b.targetURL, append(settings, "target_stream: KV_"+b.name)...))
}

func (b *buckets) replicate(settings ...string) *srtest.Process {
	return replicate(b.t, b.config(settings...))
}

func (b *buckets) put(key, value string) {
	b.t.Helper()
	_, err := b.from.PutString(b.t.Context(), key, value)
	natstest.Must(b.t, err)
}

func (b *buckets) copied() jetstream.KeyValue { return openBucket(b.t, b.target, b.name) }

func openBucket(t *testing.T, site *natstest.Site, name string) (kv jetstream.KeyValue) {
	t.Helper()
	natstest.Retry(t, "opening bucket "+name, func(ctx context.Context) (err error) {
		kv, err = site.JS.KeyValue(ctx, name)
		return err
	})
	return kv
}

// expect waits until the copy has exactly these keys and values.
func (b *buckets) expect(want map[string]string) {
	b.t.Helper()
	kv := b.copied()
	natstest.Retry(b.t, "comparing the buckets", func(ctx context.Context) error {
		keys, err := kv.Keys(ctx)
		if err != nil && !errors.Is(err, jetstream.ErrNoKeysFound) {
			return err
		}
		have := map[string]string{}
		for _, key := range keys {
			entry, err := kv.Get(ctx, key)
			if err != nil {
				return err
			}
			have[key] = string(entry.Value())
		}
		if !maps.Equal(have, want) {
			return fmt.Errorf("the copy has %v, want %v", have, want)
		}
		return nil
	})
}

func TestAWatcherOfTheCopySeesEveryKindOfWrite(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"A", "B"} {
		t.Run(name, func(t *testing.T) {
			b := newBuckets(t, name, jetstream.KeyValueConfig{History: 5, LimitMarkerTTL: time.Minute})
			ctx := t.Context()
			b.replicate()
			watcher, err := b.copied().WatchAll(ctx, jetstream.UpdatesOnly())
			natstest.Must(t, err)
			sees := func(want string, err error) {
				t.Helper()
				natstest.Must(t, err)
				select {
				case e := <-watcher.Updates():
					if got := fmt.Sprintf("%s %s=%s", e.Operation(), e.Key(), e.Value()); got != want {
						t.Fatalf("the watcher saw %q, want %q", got, want)
					}
				case <-time.After(natstest.Patience):
					t.Fatalf("the watcher did not see %q", want)
				}
			}

			revision, err := b.from.Create(ctx, "a.b", []byte("1"))
			sees("KeyValuePutOp a.b=1", err)
			_, err = b.from.Update(ctx, "a.b", []byte("2"), revision)
			sees("KeyValuePutOp a.b=2", err)
			sees("KeyValueDeleteOp a.b=", b.from.Delete(ctx, "a.b"))
			_, err = b.from.Create(ctx, "a.b", []byte("3"))
			sees("KeyValuePutOp a.b=3", err)
			sees("KeyValuePurgeOp a.b=", b.from.Purge(ctx, "a.b"))
			if history, err := b.copied().History(ctx, "a.b"); err != nil || len(history) != 1 {
				t.Errorf("a purged key has %d entries: %v", len(history), err)
			}

			// The copy takes compare-and-set writes of its own.
			revision, err = b.copied().Create(ctx, "local", []byte("1"))
			sees("KeyValuePutOp local=1", err)
			_, err = b.copied().Update(ctx, "local", []byte("2"), revision)
			sees("KeyValuePutOp local=2", err)
		})
	}
}

func TestAKeyExpiresOnTheCopy(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{TTL: time.Hour, LimitMarkerTTL: time.Minute})
	b.put("kept", "1")
	b.replicate()
	b.expect(map[string]string{"kept": "1"})
	_, err := b.from.Create(t.Context(), "brief", []byte("1"), jetstream.KeyTTL(time.Second))
	natstest.Must(t, err)
	natstest.Eventually(t, natstest.Patience, "the marker of the expiry", func() bool {
		history, _ := b.copied().History(t.Context(), "brief")
		return len(history) == 1 && history[0].Operation() == jetstream.KeyValuePurge
	})
	b.expect(map[string]string{"kept": "1"})
	if status, err := b.copied().Status(t.Context()); err != nil || status.TTL() != time.Hour {
		t.Errorf("the copy's status is %v: %v", status, err)
	}
}

func TestAKeyThatWasDeletedAndCompactedWhileStoppedGoes(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{})
	b.put("kept", "1")
	b.put("deleted", "1")
	sr := b.replicate()
	b.expect(map[string]string{"kept": "1", "deleted": "1"})
	sr.Stop()
	_, err := b.copied().PutString(t.Context(), "local", "1")
	natstest.Must(t, err)
	natstest.Must(t, b.from.Delete(t.Context(), "deleted"))
	natstest.Must(t, b.from.PurgeDeletes(t.Context(), jetstream.DeleteMarkersOlderThan(-1)))
	b.replicate()
	b.expect(map[string]string{"kept": "1", "local": "1"})
}

func TestALostBucketIsRefilled(t *testing.T) {
	t.Parallel()
	losses := map[string]func(*buckets){
		"deleted": func(b *buckets) { b.target.DeleteStream("KV_B") },
		"purged": func(b *buckets) {
			stream, err := b.target.JS.Stream(b.t.Context(), "KV_B")
			natstest.Must(b.t, err)
			natstest.Must(b.t, stream.Purge(b.t.Context()))
		},
	}
	for name, lose := range losses {
		for _, ephemeral := range []string{"ephemeral: false", "ephemeral: true"} {
			t.Run(name+", "+ephemeral, func(t *testing.T) {
				b := newBuckets(t, "B", jetstream.KeyValueConfig{History: 3})
				b.put("a", "1")
				b.put("b", "1")
				sr := b.replicate(ephemeral)
				b.expect(map[string]string{"a": "1", "b": "1"})
				lose(b)
				b.put("c", "1")
				b.expect(map[string]string{"a": "1", "b": "1", "c": "1"})

				sr.Stop()
				lose(b)
				b.replicate(ephemeral)
				b.expect(map[string]string{"a": "1", "b": "1", "c": "1"})
			})
		}
	}
}

func TestAnEphemeralFlowDoesNotAppendTheBucketAgain(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{History: 10})
	for start := 1; start <= 3; start++ {
		b.put("key", fmt.Sprint(start))
		sr := b.replicate("ephemeral: true")
		b.expect(map[string]string{"key": fmt.Sprint(start)})
		sr.Kill()
	}
	if last := b.target.Info("KV_B").State.LastSeq; last != 3 {
		t.Errorf("3 writes made %d", last)
	}
}

// A batch is refused unless the old value and the new fit together, though a client's put is not.
func TestAKeyOfAFullBucketIsOverwritten(t *testing.T) {
	const size = 100_000
	p := newPair(t)
	kv, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A", MaxBytes: 3*size + 1000})
	natstest.Must(t, err)
	put := func(key string, n int) {
		_, err := kv.Put(t.Context(), key, natstest.Payload(n, size))
		natstest.Must(t, err)
	}
	for n, key := range []string{"a", "b", "c"} {
		put(key, n+1)
	}
	replicate(t, srtest.Config("EAST", srtest.Flow("KV_A", p.sourceURL, p.targetURL)))
	p.target.Expect("KV_A", "", 1, 3)
	put("a", 4)
	p.target.Expect("KV_A", "", 2, 4)
}

func TestCheckOfAFlowBackTakesNoIDOfACopyForAPublishers(t *testing.T) {
	b := newBuckets(t, "A", jetstream.KeyValueConfig{})
	b.put("key", "1")
	exits(t, 0, byFile(t, "copy", b.config()), `copied 1 message \(`)
	back := srtest.Config("WEST", srtest.Flow("KV_A", b.targetURL, b.sourceURL))
	if line := exits(t, 0, byFile(t, "check", back), "KV_A has 1 message$").Line("Nats-Msg-Id"); line != "" {
		t.Error(line)
	}
}
