package e2e

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// arrivals is a record of what a stream has stored, for one that does not keep it.
type arrivals struct {
	t *testing.T

	mu sync.Mutex
	// bySequence has each payload's number, so that a redelivery is not taken for a repeat.
	bySequence map[uint64]int
	highest    int
}

func (a *arrivals) add(seq uint64, data []byte) {
	n := natstest.Number(data)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bySequence[seq] = n
	a.highest = max(a.highest, n)
}

// newest is the highest payload so far.
func (a *arrivals) newest() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.highest
}

// numbers are the payloads so far, in the stream's order.
func (a *arrivals) numbers() (numbers []int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, seq := range slices.Sorted(maps.Keys(a.bySequence)) {
		numbers = append(numbers, a.bySequence[seq])
	}
	return numbers
}

// waitFor waits for payload n or a later one, for as long as others keep coming.
func (a *arrivals) waitFor(n int) {
	a.t.Helper()
	for newest := a.newest(); newest < n; newest = a.newest() {
		natstest.Eventually(a.t, recovery, "payload "+strconv.Itoa(n), func() bool { return a.newest() > newest })
	}
}

// liveConsumer takes each message of ORDERS as it comes, as an application would.
type liveConsumer struct {
	arrivals
	consumer jetstream.Consumer
}

// startConsumer consumes what filter selects; "" is every subject.
func startConsumer(t *testing.T, site *natstest.Site, filter string) *liveConsumer {
	t.Helper()
	consumer, err := ordersOn(t, site).CreateConsumer(t.Context(), jetstream.ConsumerConfig{
		Durable: "live", FilterSubject: filter, AckWait: 2 * time.Second,
	})
	natstest.Must(t, err)
	c := &liveConsumer{arrivals: arrivals{t: t, bySequence: map[uint64]int{}}, consumer: consumer}
	repeat(t, time.Millisecond, func() {
		batch, err := consumer.Fetch(500, jetstream.FetchMaxWait(250*time.Millisecond))
		if err != nil {
			return // the next turn asks again
		}
		for m := range batch.Messages() {
			if meta, err := m.Metadata(); err == nil {
				c.add(meta.Sequence.Stream, m.Data())
				_ = m.Ack() // or it comes again
			}
		}
	})
	return c
}

// waitIdle waits until the consumer has finished all that the stream has for it.
func (c *liveConsumer) waitIdle() {
	c.t.Helper()
	natstest.Eventually(c.t, natstest.Patience, "the consumer to finish", func() bool {
		info, err := c.consumer.Info(c.t.Context())
		return err == nil && info.NumPending == 0 && info.NumAckPending == 0
	})
}

// expect waits for payload last, and requires that the consumer got exactly first to last.
func (c *liveConsumer) expect(first, last int) {
	c.t.Helper()
	c.waitFor(last)
	c.waitIdle()
	natstest.Must(c.t, natstest.Audit(c.numbers(), first, last))
}

// expectAtLeastOnce is expect for payloads from 1, of which some may come again.
func (c *liveConsumer) expectAtLeastOnce(last int) {
	c.t.Helper()
	c.waitFor(last)
	c.waitIdle()
	seen := map[int]bool{}
	firsts := slices.DeleteFunc(c.numbers(), func(n int) bool {
		isRepeat := seen[n]
		seen[n] = true
		return isRepeat
	})
	natstest.Must(c.t, natstest.Audit(firsts, 1, last))
}

// hotKey is the subject of the one key of the bucket A.
const hotKey = "$KV.A.hot"

// watchedBucket makes the bucket A with history 1, and records each value that it stores.
// A watcher would miss those that are replaced at once, so the bucket republishes them.
func watchedBucket(t *testing.T, site *natstest.Site) *arrivals {
	t.Helper()
	a := &arrivals{t: t, bySequence: map[uint64]int{}}
	_, err := site.Conn.Subscribe("stored.>", func(m *nats.Msg) {
		seq, _ := strconv.ParseUint(m.Header.Get(nats.JSSequence), 10, 64)
		a.add(seq, m.Data)
	})
	natstest.Must(t, err)
	_, err = site.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{
		Bucket: "A", Replicas: len(site.Nodes), RePublish: &jetstream.RePublish{Source: "$KV.A.>", Destination: "stored.>"},
	})
	natstest.Must(t, err)
	return a
}

// expectRising waits for payload last, and requires that each value was newer than the one before.
func (a *arrivals) expectRising(last int) {
	a.t.Helper()
	a.waitFor(last)
	numbers := a.numbers()
	for i := 1; i < len(numbers); i++ {
		if numbers[i] <= numbers[i-1] {
			a.t.Fatalf("the key went from value %d to %d, at write %d of %d", numbers[i-1], numbers[i], i+1, len(numbers))
		}
	}
}
