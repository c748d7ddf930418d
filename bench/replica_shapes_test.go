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

// BenchmarkReplicaShapes times the commands on a replica of each kind of stream, with the target behind a link.
// It fills the replica, adds as much again to the source, catches up, and verifies the whole.
func BenchmarkReplicaShapes(b *testing.B) {
	for _, shape := range []struct {
		name, stream string
		// add makes the stream if it is missing. Each round adds other keys or objects.
		add func(b *testing.B, source *natstest.Site, round int)
	}{
		{"million_keys", "KV_B", addKeys},
		{"large_object", "OBJ_A", addObject},
		{"sparse", "ORDERS", addSparse},
	} {
		once(b, shape.name, func(b *testing.B) map[string]float64 {
			source, leafAddrs := mirrorable(b, 1)
			shape.add(b, source, 0)
			d := drain{count: source.Count(shape.stream), replicas: 1}
			_, mirrorSeconds := d.byMirror(b, natstest.NewLink(b, far, leafAddrs...), shape.stream)

			target := site(b, 1)
			defer discard(shape.stream, source, target)
			flow := srtest.Flow(shape.stream, source.URL(), reach(target, far), "replica: true")
			file := srtest.File(b, "sr.yaml", srtest.Config("BENCH", flow))
			fill := command(b, "copy", "--config", file)
			shape.add(b, source, 1)
			catchUp := command(b, "copy", "--config", file)
			verify := command(b, "verify", "--config", file)
			return map[string]float64{
				"mirror-s": mirrorSeconds, "fill-s": fill.seconds, "catch-up-s": catchUp.seconds, "verify-s": verify.seconds,
				"peak-MiB": max(fill.peakMiB, catchUp.peakMiB, verify.peakMiB),
			}
		})
	}
}

func addKeys(b *testing.B, source *natstest.Site, round int) {
	_, err := source.JS.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: "B"})
	natstest.Must(b, err)
	count := scaled(1_000_000)
	pour(b, source, count, func(n int) *nats.Msg { return newCustomer(round*count + n) })
}

func addObject(b *testing.B, source *natstest.Site, round int) {
	store, err := source.JS.CreateObjectStore(b.Context(), jetstream.ObjectStoreConfig{Bucket: "A"})
	natstest.Must(b, err)
	noise := io.LimitReader(rand.NewChaCha8([32]byte{byte(round)}), int64(scaled(1<<30)))
	_, err = store.Put(b.Context(), jetstream.ObjectMeta{Name: fmt.Sprint("file-", round)}, noise)
	natstest.Must(b, err)
}

// addSparse leaves one message of every hundred, of two million.
func addSparse(b *testing.B, source *natstest.Site, _ int) {
	stream := source.Stream(orders(1))
	pour(b, source, scaled(2_000_000), func(n int) *nats.Msg {
		if n%100 == 99 {
			return newOrder(n)
		}
		return &nats.Msg{Subject: "orders.draft", Data: order(n)}
	})
	natstest.Must(b, stream.Purge(b.Context(), jetstream.WithPurgeSubject("orders.draft")))
}
