package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkBucket copies a million keys, against as many messages on one
// subject. Then it starts again, with one key more.
func BenchmarkBucket(b *testing.B) {
	for _, replicas := range []int{1, 3} {
		once(b, fmt.Sprint("x", replicas), func(b *testing.B) map[string]float64 {
			count, source, target := scaled(1_000_000), site(b, 1), site(b, replicas)
			plain := plainTurn(b, far, count, newOrder)
			_, err := source.JS.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: "B"})
			natstest.Must(b, err)
			pour(b, source, count, newCustomer)
			flow := srtest.Flow("KV_B", source.URL(), reach(target, far), fmt.Sprint("target_replicas: ", replicas))
			figures := replicateUntil(b, target, "KV_B", count, flow).against(plain, count)

			source.Publish("$KV.B.another", nil, order(0))
			figures["restart-s"] = replicateUntil(b, target, "KV_B", count+1, flow).seconds
			return figures
		})
	}
	// A source with fewer keys makes the flow compare all of them.
	once(b, "sweep", func(b *testing.B) map[string]float64 {
		count, source, target := scaled(1_000_000), site(b, 1), site(b, 1)
		_, err := source.JS.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: "B"})
		natstest.Must(b, err)
		pour(b, source, count, func(n int) *nats.Msg { return &nats.Msg{Subject: fmt.Sprint("$KV.B.customer.", n), Data: order(n)} })
		args := []string{"copy", "KV_B", "--from", source.URL(), "--to", reach(target, far)}
		copied := command(b, args...)
		stream, err := source.JS.Stream(b.Context(), "KV_B")
		natstest.Must(b, err)
		natstest.Must(b, stream.Purge(b.Context(), jetstream.WithPurgeSubject(fmt.Sprint("$KV.B.customer.", count/2))))
		figures := command(b, args...).figures()
		if figures["copy-s"] = copied.seconds; target.Count("KV_B") != count-1 {
			b.Fatalf("the target has %d keys, want %d", target.Count("KV_B"), count-1)
		}
		return figures
	})
}

// newCustomer is a key of bucket B. The keys come in no order.
func newCustomer(n int) *nats.Msg {
	return &nats.Msg{Subject: fmt.Sprintf("$KV.B.customer.%08x", uint32(n)*2654435761), Data: order(n)}
}

// BenchmarkObjects copies a store under a new name, against as many messages of the
// same size in a plain stream. Then it starts again, with one object overwritten.
func BenchmarkObjects(b *testing.B) {
	for _, c := range []struct {
		name        string
		count, size int
	}{{"one_large", 1, scaled(1 << 30)}, {"many_small", scaled(30_000), 2000}} {
		once(b, c.name, func(b *testing.B) map[string]float64 {
			source, target := site(b, 1), site(b, 1)
			store, err := source.JS.CreateObjectStore(b.Context(), jetstream.ObjectStoreConfig{Bucket: "A"})
			natstest.Must(b, err)
			noise := rand.NewChaCha8([32]byte{})
			put := func(n, size int) {
				_, err := store.Put(b.Context(), jetstream.ObjectMeta{Name: fmt.Sprint("file-", n)}, io.LimitReader(noise, int64(size)))
				natstest.Must(b, err)
			}
			for n := range c.count {
				put(n, c.size)
			}
			state := source.Info("OBJ_A").State
			count, body := int(state.Msgs), make([]byte, state.Bytes/state.Msgs)
			flow := srtest.Flow("OBJ_A", source.URL(), reach(target, far), "target_stream: OBJ_B")
			t := replicateUntil(b, target, "OBJ_B", count, flow)
			put(0, 1)
			restart := replicateUntil(b, target, "OBJ_B", count+2, flow)
			discard("OBJ_A", source)
			discard("OBJ_B", target)

			figures := t.against(plainTurn(b, far, count, func(int) *nats.Msg { return &nats.Msg{Subject: "orders.new", Data: body} }), count)
			figures["MiB/s"], figures["restart-s"] = float64(state.Bytes)/(1<<20)/t.seconds, restart.seconds
			return figures
		})
	}
}
