package bench

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// storeRate is the most that the target allows: the rate at which a new server stores count messages
// like the last of filled's, from a publisher that has them in memory and asks for hardly any answers.
func storeRate(b *testing.B, filled *natstest.Site, count int) float64 {
	stream, err := filled.JS.Stream(b.Context(), "ORDERS")
	natstest.Must(b, err)
	last, err := stream.GetMsg(b.Context(), stream.CachedInfo().State.LastSeq)
	natstest.Must(b, err)
	filled.Stop()
	target := site(b, 1)
	target.Stream(stream.CachedInfo().Config)

	m := &nats.Msg{Subject: last.Subject, Header: nats.Header{}, Data: last.Data}
	for _, name := range []string{"Choria-SR-Source", "Choria-SR-Key"} {
		if value := last.Header.Get(name); value != "" {
			m.Header.Set(name, value)
		}
	}
	// Two stretches are in flight, so the server is never idle and its queue never overflows.
	const stretchBytes = 1 << 20
	stretch := max(1, stretchBytes/len(m.Data))
	conn := target.JS.Conn()
	answers, err := conn.SubscribeSync(conn.NewInbox())
	natstest.Must(b, err)

	began := time.Now()
	for n := 1; n <= count; n++ {
		m.Header.Set(nats.MsgIdHdr, last.Header.Get(nats.MsgIdHdr)+strconv.Itoa(n))
		m.Reply = ""
		if n%stretch == 0 {
			m.Reply = answers.Subject
		}
		natstest.Must(b, conn.PublishMsg(m))
		if m.Reply != "" && n > stretch {
			_, err := answers.NextMsg(natstest.Patience)
			natstest.Must(b, err)
		}
	}
	drain{count: count}.timeArrival(b, target, "ORDERS")
	return float64(count) / time.Since(began).Seconds()
}
