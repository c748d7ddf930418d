package e2e

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const (
	// sharedSubject is written by the traffic and by a foreign writer, ownSubject by the traffic alone.
	sharedSubject = "orders.shared"
	ownSubject    = "orders.own"
	foreignBody   = "foreign"
	largePayload  = 10_000
	// recovery is the longest that a flow may stand still after its faults have ended: its backoff, and some.
	recovery = 3 * natstest.Patience
)

// traffic publishes numbered payloads to a source, once each and in order, through any outage.
type traffic struct {
	t      *testing.T
	source *natstest.Site
	// only, unless it is empty, is the subject of every payload.
	only string
	stop func()
	// stored belongs to the publisher until stop has returned.
	stored int
}

func startTraffic(t *testing.T, source *natstest.Site, interval time.Duration) *traffic {
	return startTrafficOn(t, source, interval, "")
}

func startTrafficOn(t *testing.T, source *natstest.Site, interval time.Duration, only string) *traffic {
	tr := &traffic{t: t, source: source, only: only}
	tr.stop = repeat(t, interval, func() {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_ = tr.publishNext(ctx) // the next turn tries the same number again
	})
	return tr
}

func (tr *traffic) publishNext(ctx context.Context) error {
	n := tr.stored + 1
	subject, size := sharedSubject, 100
	if n%3 == 0 {
		subject = ownSubject
	}
	if n%200 == 0 {
		size = largePayload
	}
	_, err := tr.source.JS.Publish(ctx, cmp.Or(tr.only, subject), natstest.Payload(n, size), jetstream.WithMsgID(strconv.Itoa(n)))
	if err == nil {
		tr.stored = n
	}
	return err
}

// end stops the traffic with a payload on its own subject, and returns that one's number.
func (tr *traffic) end() int {
	tr.t.Helper()
	tr.stop()
	for last := tr.stored/3*3 + 3; tr.stored < last; {
		natstest.Retry(tr.t, "publishing the last payloads", tr.publishNext)
	}
	return tr.stored
}

// finish ends the traffic, and requires that the target comes to hold all of it, once and in order.
func (tr *traffic) finish(target *natstest.Site) {
	tr.t.Helper()
	tr.end()
	for newest := 0; newest < tr.stored; {
		newest = waitForCopyAfter(tr.t, target, newest)
	}
	natstest.Must(tr.t, natstest.Audit(copiedNumbers(target), 1, tr.stored))
	tr.t.Logf("%d messages arrived once and in order", tr.stored)
}

// copiedNumbers are those of the target's payloads, without the foreign writer's messages.
func copiedNumbers(target *natstest.Site) []int {
	var numbers []int
	target.Each("ORDERS", "", func(m *nats.Msg) {
		if string(m.Data) != foreignBody {
			numbers = append(numbers, natstest.Number(m.Data))
		}
	})
	return numbers
}

// waitForCopyAfter waits for a payload of the traffic above n to reach the target, and returns its number.
func waitForCopyAfter(t *testing.T, target *natstest.Site, n int) (newest int) {
	t.Helper()
	natstest.Eventually(t, recovery, "a copy after payload "+strconv.Itoa(n), func() bool {
		newest = target.Newest("ORDERS", ownSubject)
		return newest > n
	})
	return newest
}

// startForeignWriter keeps publishing to the target, as another application would.
func startForeignWriter(t *testing.T, target *natstest.Site, subject string, interval time.Duration) (stop func()) {
	return repeat(t, interval, func() { _ = target.Conn.Publish(subject, []byte(foreignBody)) })
}

// repeat calls do at each interval, until stop is called or the test ends.
func repeat(t *testing.T, interval time.Duration, do func()) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.Tick(interval); ; {
			select {
			case <-tick:
				do()
			case <-ctx.Done():
				return
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}
