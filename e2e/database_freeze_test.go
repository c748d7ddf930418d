//go:build integration

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// These flows have no election, and targets in which no fence can find another writer's copies.

// freeze stops sr. wake lets it go on, once it has been frozen for longer than a lease.
func freeze(sr *srtest.Process) (wake func()) {
	sr.Freeze()
	long := time.After(election.DefaultLease + time.Second)
	return func() {
		<-long
		sr.Signal(syscall.SIGCONT)
	}
}

func TestIntegrationPostgresSendsAnEndpointNothingStaleAfterAFreeze(t *testing.T) {
	s, endpoint := newShop(t, "wal_sender_timeout=0"), targettest.NewEndpoint(t, nil)
	v := &versioned{t: t, field: "data.v", bodies: func() (bodies []string) {
		for _, change := range endpoint.Changes() {
			bodies = append(bodies, change.Body)
		}
		return bodies
	}}
	link, config := natstest.NewLink(t, 0, s.pg.Address), s.config(endpoint.URL)
	first := s.replicate(strings.Replace(config, s.pg.Address, link.Addrs[0], 1))
	s.sql("insert into orders values (1, 1)")
	v.await(1)
	s.awaitConfirmed()

	wake := freeze(first)
	s.strandVersion2(link)
	s.sql("update orders set v = 3")
	second := replicate(t, config)
	v.await(3)
	s.awaitConfirmed()
	second.Stop()

	wake()
	natstest.Eventually(t, natstest.Patience, "sr to act", func() bool { return first.Line("was frozen") != "" || len(v.stored()) > 3 })
	link.Heal()
	s.sql("update orders set v = 4")
	v.await(4)
	v.expect(1, 2, 3, 4)
}

func TestIntegrationPostgresGoesOnWithItsSnapshotAfterAFreeze(t *testing.T) {
	const rows = 300
	s, endpoint := newShop(t), targettest.NewEndpoint(t, nil)
	s.add(1, rows)
	endpoint.Link.Silence()
	sr := s.replicate(s.config(endpoint.URL, "snapshot: true"))
	sr.WaitOutput("read the existing rows")
	freeze(sr)()
	endpoint.Link.Heal()
	sr.WaitOutput("the target has the whole snapshot")
	if got := len(endpoint.Documents()); got != rows || strings.Count(sr.Output(), "read the existing rows") != 1 {
		t.Errorf("the endpoint holds %d rows, after %s", got, sr.Output())
	}
}

func TestIntegrationCouchDBSendsASharedQueueNothingStaleAfterAFreeze(t *testing.T) {
	t.Parallel()
	couch, target := servertest.StartCouchDB(t), natstest.Server(t)
	couch.Do(t, http.MethodPut, "shop", nil)
	target.Stream(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}, Retention: jetstream.WorkQueuePolicy})
	v := &versioned{t: t, couch: couch, name: "shop", field: "v", bodies: consumeShop(t, target)}
	config := srtest.Config("EAST", srtest.Flow("SHOP", couch.URL("couchdb", "shop"), target.URL(), "no_target_create: true"))

	v.write(1)
	first := replicate(t, config)
	v.await(1)
	// From now on it takes the writes that it cannot read for another publisher's.
	target.Publish("SHOP.shop._default", nil, []byte("{}"))
	v.write(2)
	v.await(2)
	v.write(3)
	v.await(3)

	wake := freeze(first)
	v.write(4)
	time.Sleep(200 * time.Millisecond) // for the feed to send it, which cannot be seen from here
	v.write(5)
	second := replicate(t, config)
	v.await(5)
	second.Stop()

	wake()
	v.write(6)
	v.await(6)
	v.expect(1, 2, 3, 5, 6)
}

// consumeShop empties the queue SHOP, and returns what it has had so far.
func consumeShop(t *testing.T, target *natstest.Site) func() []string {
	var mu sync.Mutex
	var bodies []string
	consumer, err := target.JS.CreateConsumer(t.Context(), "SHOP", jetstream.ConsumerConfig{Durable: "worker", AckWait: time.Hour})
	natstest.Must(t, err)
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		_ = m.DoubleAck(t.Context()) // it fails only as the test ends
		mu.Lock()
		defer mu.Unlock()
		bodies = append(bodies, string(m.Data()))
	})
	natstest.Must(t, err)
	t.Cleanup(consuming.Stop)
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(bodies)
	}
}
