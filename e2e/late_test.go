package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/copies"
	"github.com/streamreplicator/sr/internal/natstest"
)

// A stream whose queue is full refuses new writes at once, and stores those
// before them much later: after the same process has begun its next attempt.
func TestCopyOfAnEarlierAttemptIsStoredLate(t *testing.T) {
	p := ordersPair(t, 0)
	link := p.linkTo("source", 0)
	p.replicate()
	p.fill(1, 1)
	p.expect(1, 1)
	first := p.target.Messages("ORDERS", "")[0]

	source, err := p.source.JS.Stream(t.Context(), "ORDERS")
	natstest.Must(t, err)
	cut := time.Now()
	link.Cut()
	natstest.Eventually(t, natstest.Patience, "the next attempt to read", func() (reading bool) {
		for c := range source.ListConsumers(t.Context()).Info() {
			reading = reading || c.Created.After(cut) && c.NumWaiting > 0
		}
		return reading
	})

	link.Hold()
	p.fill(2, 3)
	second, err := source.GetMsg(t.Context(), 2)
	natstest.Must(t, err)
	hop := strings.Fields(first.Header.Get(copies.SourceHeader))
	hop[1], hop[4] = "2", fmt.Sprint(second.Time.UnixMilli())
	first.Header.Set(copies.SourceHeader, strings.Join(hop, " "))
	first.Header.Del(nats.ExpectedLastSubjSeqHdr)
	p.target.Publish(second.Subject, first.Header, second.Data)
	link.Heal()
	p.expect(1, 3)
}
