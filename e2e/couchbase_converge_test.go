//go:build integration || soak

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/converge"
	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
)

func TestIntegrationCouchbaseConverges(t *testing.T) {
	t.Parallel()
	converge.Suite{SR: programs.SR(t), Seed: *seedFlag, Histories: 1, Faults: *faultsFlag, NewSource: newDealtCollection}.Run(t)
}

// dealtCollection is a Couchbase collection with random documents. It is a [converge.Source].
type dealtCollection struct {
	*couchbasetest.Collection
	documents  map[string]string
	writes     int
	partitions int
}

func newDealtCollection(t *testing.T, random *rand.Rand) converge.Source {
	d := &dealtCollection{Collection: couchbasetest.NewCollection(t), documents: map[string]string{}, partitions: 1 + random.IntN(3)}
	if d.Bucket != nil {
		d.Bucket.LimitSnapshots(random.Uint64N(3))
	}
	t.Log(d.partitions, "partitions")
	return d
}

func (d *dealtCollection) Address() string { return d.Collection.Address }

func (d *dealtCollection) Flow(address string, _ converge.Kind) (url string, settings []string) {
	if d.Cluster != nil {
		d.Cluster.Advertise(address)
	}
	return strings.Replace(d.URL, d.Address(), address, 1), append([]string{"collections: [" + d.Name + "]", fmt.Sprint("partitions: ", d.partitions)}, d.CheckpointSettings...)
}

func (d *dealtCollection) deal(random *rand.Rand) couchbasetest.Document {
	d.writes++
	key := fmt.Sprint("order/é ", random.IntN(60))
	body := fmt.Sprintf(`{"key":%q,"write":%d,"note":"%s"}`, key, d.writes, strings.Repeat("x", 1<<random.IntN(14)))
	return couchbasetest.Document{Collection: "_default." + d.Name, Key: key, Body: body, Compressed: random.IntN(3) == 0}
}

// Change goes round the link, which may be down.
func (d *dealtCollection) Change(random *rand.Rand) {
	for range 1 + random.IntN(40) {
		document, kind := d.deal(random), random.IntN(8)
		d.documents[document.Key] = document.Body
		if kind < 2 {
			delete(d.documents, document.Key)
		}
		switch {
		case d.Bucket == nil && kind < 2:
			d.Delete(document.Key)
		case d.Bucket == nil:
			d.Set(document.Key, document.Body)
		case kind == 0:
			d.Bucket.Delete(document.Collection, document.Key)
		case kind == 1:
			d.Bucket.Expire(document.Collection, document.Key)
		default:
			d.Bucket.Write(document)
		}
	}
}

func (d *dealtCollection) Faults() []converge.Fault {
	if d.Bucket == nil {
		return nil
	}
	return []converge.Fault{
		{Name: "a failover that loses writes", Inflict: func(s *converge.Scene) {
			s.AwaitEqual()
			d.Bucket.PausePersistence(couchbasetest.Replica)
			for range 30 {
				d.Bucket.Write(d.deal(s.Random))
			}
			s.AwaitEqual()
			d.Bucket.FailOver()
		}},
		{Name: "a rebalance", Inflict: func(s *converge.Scene) {
			for some := range slices.Chunk(s.Random.Perm(couchbasetest.VBuckets)[:600], 200) {
				d.Bucket.Move(some...)
				s.Change()
			}
		}},
		{Name: "streams end as too slow", Inflict: func(*converge.Scene) { d.Bucket.EndSlowStreams() }},
	}
}

func (d *dealtCollection) Contents() []string { return slices.Collect(maps.Values(d.documents)) }

func (d *dealtCollection) Line(body string) string { return body }
