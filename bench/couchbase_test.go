package bench

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkCouchbase reads 1 KB documents from the stand-in, which runs in this process.
func BenchmarkCouchbase(b *testing.B) {
	// The bare bulk loop has the documents in memory. It runs before and after sr, and the mean counts.
	once(b, "OpenSearch", func(b *testing.B) map[string]float64 {
		bucket, documents := filledBucket(b, scaled(1_000_000))
		server, run := openSearchServer(b), 0
		bare := func(documents []*nats.Msg) float64 {
			var loop sync.WaitGroup
			defer loop.Wait()
			run++
			return server.rate(b, len(documents), func() {
				batches := make(chan []*nats.Msg, len(documents)/bareBatch+1)
				for batch := range slices.Chunk(documents, bareBatch) {
					batches <- batch
				}
				close(batches)
				loop.Go(func() { server.feed(run, batches) })
			})
		}
		bySR := func(bucket *couchbasetest.Bucket, count int) (rate, peak, cpu float64) {
			run++
			return server.bySR(b, srtest.Flow("ORDERS", bucket.URL(), server.url, fmt.Sprint("index: docs-", run)), count)
		}
		// A JVM compiles the code of each kind of request only once it has run for a while.
		warmBucket, warmDocuments := filledBucket(b, 100_000)
		bySR(warmBucket, len(warmDocuments))
		bare(warmDocuments)

		before := bare(documents)
		rate, peak, cpu := bySR(bucket, len(documents))
		loop := (before + bare(documents)) / 2
		return map[string]float64{"x-memory": rate / loop, "memory-msgs/s": loop, "sr-msgs/s": rate, "peak-MiB": peak, "cpu-µs/msg": cpu}
	})
	// The target is down until the server has been held for a while.
	once(b, "Stall", func(b *testing.B) map[string]float64 {
		bucket, documents := filledBucket(b, 250_000)
		server, web, _ := startSink(b)
		link := natstest.NewLink(b, 0, web)
		link.Refuse()
		sr := replicate(b, srtest.Config("BENCH", srtest.Flow("ORDERS", bucket.URL(), "http://"+link.Addrs[0])))
		time.Sleep(4 * time.Second)
		server.rate(b, len(documents), link.Heal)
		return map[string]float64{"peak-MiB": sr.PeakMiB()}
	})
}

func filledBucket(b *testing.B, count int) (*couchbasetest.Bucket, []*nats.Msg) {
	bucket, documents := couchbasetest.Start(b, 3).Bucket("shop"), make([]*nats.Msg, count)
	for n := range documents {
		documents[n] = &nats.Msg{Data: keyedDocument(n, n, 1000)}
		bucket.Set(documentID(documents[n]), string(documents[n].Data))
	}
	return bucket, documents
}
