package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkCouchbase reads 1 KB documents from the stand-in, which runs in this process.
func BenchmarkCouchbase(b *testing.B) {
	// As in BenchmarkKeyed, the bare bulk loop reads the same source (x-bare), and has the documents
	// in memory (x-memory).
	once(b, "OpenSearch", func(b *testing.B) map[string]float64 {
		server := openSearchServer(b)
		// No run pays for the merges or the garbage of the one before.
		tidy := func() {
			roundTrip(b, http.DefaultTransport, http.MethodDelete, strings.Replace(server.url, "opensearch", "http", 1)+"/docs-0", nil, nil)
			runtime.GC()
		}
		bare := func(from filledBucket, read func(filledBucket, chan<- []*nats.Msg)) float64 {
			defer tidy()
			var loop sync.WaitGroup
			defer loop.Wait()
			return server.rate(b, len(from.documents), func() {
				batches := make(chan []*nats.Msg, 4)
				loop.Go(func() { defer close(batches); read(from, batches) })
				loop.Go(func() { server.feed(0, batches) })
			})
		}
		bySR := func(from filledBucket) (rate, peak, cpu float64) {
			defer tidy()
			return server.bySR(b, from.flow(server.url, "index: docs-0"), len(from.documents))
		}
		// A JVM compiles the code of each kind of request only once it has run for a while.
		warm, full := fillBucket(b, min(scaled(1_000_000), 100_000), 1000), fillBucket(b, scaled(1_000_000), 1000)
		bySR(warm)
		bare(warm, filledBucket.fromMemory)

		stream := bare(full, filledBucket.byDCP)
		rate, peak, cpu := bySR(full)
		memory := bare(full, filledBucket.fromMemory)
		return map[string]float64{
			"x-bare": rate / stream, "x-memory": rate / memory,
			"bare-msgs/s": stream, "memory-msgs/s": memory, "sr-msgs/s": rate, "peak-MiB": peak, "cpu-µs/msg": cpu,
		}
	})
	// The target is down until the server has been held for a while.
	for _, c := range []struct {
		name                    string
		count, size, partitions int
	}{
		{"Stall", 250_000, 1000, 1},
		{"StallOf8Partitions", 250_000, 1000, 8},
		{"StallOf64Partitions", 250_000, 1000, 64},
		{"StallOf20MB", 20, 20_000_000, 1},
	} {
		once(b, c.name, func(b *testing.B) map[string]float64 {
			full := fillBucket(b, c.count, c.size)
			server, web, _ := startSink(b)
			link := natstest.NewLink(b, 0, web)
			link.Refuse()
			sr := replicate(b, srtest.Config("BENCH", full.flow("http://"+link.Addrs[0], fmt.Sprint("partitions: ", c.partitions))))
			time.Sleep(4 * time.Second)
			server.rate(b, len(full.documents), link.Heal)
			return map[string]float64{"peak-MiB": sr.PeakMiB()}
		})
	}
}

type filledBucket struct {
	b                               *testing.B
	address, url, checkpointSetting string
	// documents are mixed about as much as DCP mixes them, since the order of ids matters to an index.
	documents []*nats.Msg
}

func fillBucket(b *testing.B, count, size int) filledBucket {
	cluster := couchbasetest.Start(b, 3)
	bucket, documents := cluster.Bucket("shop"), make([]*nats.Msg, count)
	for n := range documents {
		documents[n] = &nats.Msg{Data: keyedDocument(n, n, size)}
		bucket.Set(documentID(documents[n]), string(documents[n].Data))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for near := range slices.Chunk(documents, 8*couchbasetest.VBuckets) {
		random.Shuffle(len(near), func(i, j int) { near[i], near[j] = near[j], near[i] })
	}
	return filledBucket{b, cluster.Address(), bucket.URL(), cluster.CheckpointSetting(), documents}
}

func (f filledBucket) flow(targetURL string, settings ...string) string {
	return srtest.Flow("ORDERS", f.url, targetURL, append(settings, f.checkpointSetting)...)
}

func (f filledBucket) fromMemory(batches chan<- []*nats.Msg) {
	for batch := range slices.Chunk(f.documents, bareBatch) {
		batches <- batch
	}
}

// byDCP reads the bucket with Couchbase's client. It keeps no position, and does not wait for persistence.
func (f filledBucket) byDCP(batches chan<- []*nats.Msg) {
	agent, err := gocbcore.CreateDcpAgent(&gocbcore.DCPAgentConfig{
		BucketName: "shop", EnableCCCPPoller: true, SeedConfig: gocbcore.SeedConfig{MemdAddrs: []string{f.address}},
		SecurityConfig: gocbcore.SecurityConfig{Auth: gocbcore.PasswordAuthProvider{Username: couchbasetest.User, Password: couchbasetest.Password}},
		IoConfig:       gocbcore.IoConfig{UseCollections: true},
	}, "bare", memd.DcpOpenFlagProducer)
	if failed(f.b, err) {
		return
	}
	defer agent.Close()
	ready := make(chan error, 1)
	_, err = agent.WaitUntilReady(time.Now().Add(time.Minute), gocbcore.WaitUntilReadyOptions{}, func(_ *gocbcore.WaitUntilReadyResult, err error) { ready <- err })
	if failed(f.b, err) || failed(f.b, <-ready) {
		return
	}
	observer := &batcher{batches: batches, left: len(f.documents), done: make(chan struct{})}
	for vbucket := range uint16(couchbasetest.VBuckets) {
		_, err := agent.OpenStream(vbucket, 0, 0, 0, math.MaxUint64, 0, 0, observer, gocbcore.OpenStreamOptions{}, func([]gocbcore.FailoverEntry, error) {})
		if failed(f.b, err) {
			return
		}
	}
	<-observer.done
}

// batcher takes the only events that a filled bucket has.
type batcher struct {
	gocbcore.StreamObserver
	batches chan<- []*nats.Msg
	done    chan struct{}

	mu    sync.Mutex
	batch []*nats.Msg
	left  int
}

func (*batcher) SnapshotMarker(gocbcore.DcpSnapshotMarker) {}
func (*batcher) End(gocbcore.DcpStreamEnd, error)          {}

func (o *batcher) Mutation(m gocbcore.DcpMutation) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.batch = append(o.batch, &nats.Msg{Data: m.Value})
	o.left--
	if len(o.batch) == bareBatch || o.left == 0 {
		o.batches <- o.batch
		o.batch = make([]*nats.Msg, 0, bareBatch)
	}
	if o.left == 0 {
		close(o.done)
	}
}
