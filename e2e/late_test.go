package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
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
	hop := strings.Fields(first.Header.Get(provenance.SourceHeader))
	hop[1], hop[4] = "2", fmt.Sprint(second.Time.UnixMilli())
	first.Header.Set(provenance.SourceHeader, strings.Join(hop, " "))
	first.Header.Del(nats.ExpectedLastSubjSeqHdr)
	p.target.Publish(second.Subject, first.Header, second.Data)
	link.Heal()
	p.expect(1, 3)
}

// A bare copy has no mark, so the search for a rival's copies cannot see it.
func TestBareCopyOfAPredecessorIsStoredLate(t *testing.T) {
	const size = 2000
	p := ordersPair(t, 0)
	tight := orders()
	tight.MaxMsgSize = size + 60 // room for a guard, but not for the marks
	p.target.Stream(tight)
	link := p.linkTo("target", 400*time.Millisecond)
	killed := p.replicate()
	p.fill(1, 1)
	p.expect(1, 1)
	killed.Kill()

	// The copy arrives just after the successor has first looked for it.
	looked, err := p.target.Conn.SubscribeSync("$JS.API.STREAM.MSG.GET.ORDERS")
	natstest.Must(t, err)
	natstest.Must(t, p.target.Conn.Flush())
	p.source.Fill("orders.new", 2, 2, size)
	p.replicate()
	for asked := ""; !strings.Contains(asked, "next_by_subj"); {
		request, err := looked.NextMsg(natstest.Patience)
		natstest.Must(t, err)
		asked = string(request.Data)
	}
	for sent := link.Sent(); link.Sent() == sent; { // its answer has come when it sends again
		time.Sleep(time.Millisecond)
	}
	// It is guarded like any first copy, and so is refused if the successor was quicker.
	_, _ = p.target.JS.Publish(t.Context(), "orders.new", natstest.Payload(2, size), jetstream.WithExpectLastSequencePerSubject(1))
	p.fill(3, 3)
	p.expect(1, 3)
}
