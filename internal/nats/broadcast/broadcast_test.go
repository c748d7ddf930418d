package broadcast

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestAStateMayBeLargerThanMaxPayload(t *testing.T) {
	t.Parallel()
	nc, err := nats.Connect(natstest.Server(t, natstest.Config("max_payload: 1024")).URL())
	natstest.Must(t, err)
	defer nc.Close()
	heard := make(chan State, 2)
	channel, err := Join(nc, "states", func(_ string, state State) { heard <- state })
	natstest.Must(t, err)
	defer channel.Leave()
	next := func() State {
		select {
		case state := <-heard:
			return state
		case <-time.After(natstest.Patience):
			t.Fatal("nothing was heard")
			return nil
		}
	}

	sent := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	natstest.Must(t, nc.Publish("states", []byte("not a part")))
	natstest.Must(t, channel.Send("a", sent))
	natstest.Must(t, channel.Send("a", nil))
	if got, err := next().Bytes(); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("heard %d bytes, and %v", len(got), err)
	}
	if farewell := next(); len(farewell) != 0 {
		t.Errorf("the farewell is %q", farewell)
	}
}

func TestAStateArrivesWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type progress struct {
			round, part, parts int
			sent               []byte
			lost               bool
		}
		var a assembler
		senders := map[string]*progress{"a": {}, "b": {}}
		for step := range 60 {
			name := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "sender")
			p := senders[name]
			if p.part == p.parts {
				*p = progress{round: p.round + 1, parts: rapid.IntRange(1, 4).Draw(t, "parts")}
			}
			header := fmt.Sprint(name, " ", p.round, p.part, p.parts)
			p.sent = append(p.sent, byte(step))
			p.part++
			if rapid.IntRange(0, 4).Draw(t, "loss") == 4 {
				p.lost = true
				continue
			}
			sender, state, whole := a.add(header, []byte{byte(step)})
			if want := p.part == p.parts && !p.lost; whole != want || whole && (sender != name || !bytes.Equal(state, p.sent)) {
				t.Fatalf("%s gives %s, %v and %v, after %+v", header, sender, state, whole, p)
			}
		}
	})
}
