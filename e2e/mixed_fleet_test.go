package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Choria Stream Replicator deletes the keys whenever a node exits, and its leader notices at its next renewal.
func TestNothingIsSentBesideAnOldLeaderWhoseKeysWereDeleted(t *testing.T) {
	const oldLeaderStops = 750 * time.Millisecond
	keys := []string{"SR_EAST_ORDERS", "SR_EAST_HB"}
	p := ordersPair(t, 5)
	p.source.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"beats"}})
	bucket, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "CHORIA_LEADER_ELECTION"})
	natstest.Must(t, err)
	for _, key := range keys {
		_, err := bucket.Create(t.Context(), key, []byte("old"))
		natstest.Must(t, err)
	}
	heartbeats := fmt.Sprintf("heartbeats: {url: %q, leader_election: true, subjects: [{subject: beats}]}\n", p.sourceURL)
	monitor(t, p.config(elected)+endlessLease+heartbeats).follows()

	deleted := time.Now()
	for _, key := range keys {
		natstest.Must(t, bucket.Delete(t.Context(), key))
	}
	p.expect(1, 5)
	p.source.WaitFor("BEATS", 1)
	for what, first := range map[string]time.Time{"copy": p.target.Info("ORDERS").State.FirstTime, "heartbeat": p.source.Info("BEATS").State.FirstTime} {
		if waited := first.Sub(deleted); waited < oldLeaderStops {
			t.Errorf("the first %s came %v after the key was deleted", what, waited)
		}
	}
}
