package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// Each copy is replaced before a process that is far away can read it, so that process sees no sign of the other.
func TestHotKeyOnlyMovesForwardUnderTwoProcesses(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t), natstest.Cluster(t, replicas))
			_, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A"})
			natstest.Must(t, err)
			values := watchedBucket(t, p.target)
			traffic := startTrafficOn(t, p.source, 2*time.Millisecond, hotKey)
			replicate(t, srtest.Config("EAST", srtest.Flow("KV_A", p.sourceURL, p.targetURL)))
			values.waitFor(50)

			far := p.linkTo("target", 40*time.Millisecond)
			replicate(t, srtest.Config("EAST", srtest.Flow("KV_A", p.sourceURL, p.targetURL)))
			natstest.Eventually(t, natstest.Patience, "the second process", func() bool { return far.Sent() > 0 })
			values.waitFor(values.newest() + 1500)
			values.expectRising(traffic.end())
		})
	}
}

// The source has dropped the value that the first process sent, so the two do not begin with the same message.
func TestOlderValueOfAKeyIsNotStoredLate(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]int{"the first copy": 1, "a later copy": 3} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			_, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A"})
			natstest.Must(t, err)
			values := watchedBucket(t, p.target)
			link := p.target.Link(0)
			trap := link.HoldAt(natstest.Payload(held, 100))
			killed := replicate(t, srtest.Config("EAST", srtest.Flow("KV_A", p.sourceURL, link.URL())))
			for n := 1; n <= held; n++ {
				values.waitFor(n - 1)
				p.source.Fill(hotKey, n, n, 100)
			}
			trap.Wait(t)
			killed.Kill()

			p.source.Fill(hotKey, held+1, 10, 100)
			replicate(t, srtest.Config("EAST", srtest.Flow("KV_A", p.sourceURL, p.targetURL)))
			values.waitFor(10)
			trap.Drain(t)
			p.source.Fill(hotKey, 11, 11, 100)
			values.expectRising(11)
		})
	}
}
