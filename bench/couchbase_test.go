package bench

import (
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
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
	// The bare bulk loop has the documents in memory, so the stand-in's work counts against sr.
	// The loop runs before and after sr, and the mean counts.
	once(b, "OpenSearch", func(b *testing.B) map[string]float64 {
		server := openSearchServer(b)
		// No run pays for the merges or the garbage of the one before.
		tidy := func() {
			roundTrip(b, http.DefaultTransport, http.MethodDelete, strings.Replace(server.url, "opensearch", "http", 1)+"/docs-0", nil, nil)
			runtime.GC()
		}
		bare := func(from filledBucket) float64 {
			defer tidy()
			var loop sync.WaitGroup
			defer loop.Wait()
			return server.rate(b, len(from.documents), func() {
				batches := make(chan []*nats.Msg, len(from.documents)/bareBatch+1)
				for batch := range slices.Chunk(from.documents, bareBatch) {
					batches <- batch
				}
				close(batches)
				loop.Go(func() { server.feed(0, batches) })
			})
		}
		bySR := func(from filledBucket) (rate, peak, cpu float64) {
			defer tidy()
			return server.bySR(b, from.flow(server.url, "index: docs-0"), len(from.documents))
		}
		// A JVM compiles the code of each kind of request only once it has run for a while.
		warm, full := fillBucket(b, min(scaled(1_000_000), 100_000)), fillBucket(b, scaled(1_000_000))
		bySR(warm)
		bare(warm)

		before := bare(full)
		rate, peak, cpu := bySR(full)
		loop := (before + bare(full)) / 2
		return map[string]float64{"x-memory": rate / loop, "memory-msgs/s": loop, "sr-msgs/s": rate, "peak-MiB": peak, "cpu-µs/msg": cpu}
	})
	// The target is down until the server has been held for a while.
	once(b, "Stall", func(b *testing.B) map[string]float64 {
		full := fillBucket(b, 250_000)
		server, web, _ := startSink(b)
		link := natstest.NewLink(b, 0, web)
		link.Refuse()
		sr := replicate(b, srtest.Config("BENCH", full.flow("http://"+link.Addrs[0])))
		time.Sleep(4 * time.Second)
		server.rate(b, len(full.documents), link.Heal)
		return map[string]float64{"peak-MiB": sr.PeakMiB()}
	})
}

type filledBucket struct {
	url, checkpointSetting string
	// documents are in no order of ids, like those that DCP gives. An index takes rising ids faster.
	documents []*nats.Msg
}

func fillBucket(b *testing.B, count int) filledBucket {
	cluster := couchbasetest.Start(b, 3)
	bucket, documents := cluster.Bucket("shop"), make([]*nats.Msg, count)
	for n := range documents {
		documents[n] = &nats.Msg{Data: keyedDocument(n, n, 1000)}
		bucket.Set(documentID(documents[n]), string(documents[n].Data))
	}
	// Within a vBucket they come in the order of their writes, so the ids do rise over the whole run.
	random := rand.New(rand.NewPCG(1, 2))
	for near := range slices.Chunk(documents, 8*couchbasetest.VBuckets) {
		random.Shuffle(len(near), func(i, j int) { near[i], near[j] = near[j], near[i] })
	}
	return filledBucket{bucket.URL(), cluster.CheckpointSetting(), documents}
}

func (f filledBucket) flow(targetURL string, settings ...string) string {
	return srtest.Flow("ORDERS", f.url, targetURL, append(settings, f.checkpointSetting)...)
}
