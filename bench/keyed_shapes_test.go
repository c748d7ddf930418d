package bench

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// keyedShape is a backlog of a bucket, whose history keeps every change.
type keyedShape struct {
	name string
	// share is the part of a server's usual count that is written.
	share float64
	// keys is 0 for a key to each message.
	keys, size int
	// deletes makes every other change of a key its deletion.
	deletes bool
}

// BenchmarkKeyedShapes reports sr's rate, processor time and memory on backlogs unlike BenchmarkKeyed's.
func BenchmarkKeyedShapes(b *testing.B) {
	shapes := []keyedShape{
		{name: "distinct_keys", share: 1, size: 256},
		{name: "one_key", share: 0.25, keys: 1, size: 256},
		{name: "deletes", share: 0.5, keys: 1000, size: 256, deletes: true},
		{name: "one_key_deleted", share: 0.02, keys: 1, size: 256, deletes: true},
		{name: "100KB", share: 0.005, size: 100_000},
	}
	for _, target := range keyedTargets() {
		b.Run(target.name, func(b *testing.B) {
			server := target.start(b)
			for run, shape := range shapes {
				once(b, shape.name, func(b *testing.B) map[string]float64 {
					return shape.measure(b, server, run, scaled(int(shape.share*float64(target.count))))
				})
			}
		})
	}
}

func (s keyedShape) measure(b *testing.B, server keyedServer, run, count int) map[string]float64 {
	source := keyedSource(b, jetstream.StreamConfig{Name: "KV_DOCS", Subjects: []string{"$KV.DOCS.>"}}, s.messages(count))
	settings := slices.DeleteFunc(server.settings(run), func(line string) bool { return strings.HasPrefix(line, "key_field") })
	rate, peak, cpu := server.bySR(b, srtest.Flow("KV_DOCS", source.URL(), server.url, settings...), count)
	return map[string]float64{"sr-msgs/s": rate, "peak-MiB": peak, "cpu-µs/msg": cpu}
}

func (s keyedShape) messages(count int) iter.Seq[*nats.Msg] {
	keys := cmp.Or(s.keys, count)
	return func(yield func(*nats.Msg) bool) {
		for n := range count {
			m := &nats.Msg{Subject: fmt.Sprint("$KV.DOCS.", n%keys)}
			if s.deletes && n/keys%2 == 1 {
				m.Header = nats.Header{"KV-Operation": {"DEL"}}
			} else {
				m.Data = keyedDocument(n, n%keys, s.size)
			}
			if !yield(m) {
				return
			}
		}
	}
}
