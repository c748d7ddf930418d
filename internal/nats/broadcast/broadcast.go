// Package broadcast lets processes tell each other their latest state over one
// core NATS subject. A state may be larger than the server's max_payload, and
// arrives whole or not at all. Nothing is stored or sent again: the next state
// replaces one that was lost.
package broadcast

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// partHeader is "<sender> <round> <part> <parts>". The round tells one state's parts from another's, and parts count from 0.
	partHeader = "SR-Part"
	// maxPart keeps a part from holding up the connection's other traffic.
	maxPart = 32 << 10
	// headerRoom is more than the header takes of max_payload.
	headerRoom = 128
)

// Channel is a subject on a connection, until that next loses its server.
type Channel struct {
	conn    *natsconn.Conn
	subject string
	sub     *nats.Subscription
}

// Join calls hear, from one goroutine, with each state that arrives. An empty
// state is a farewell. It fails if nc is not connected now.
func Join(nc *nats.Conn, subject string, hear func(sender string, state State)) (*Channel, error) {
	conn, err := natsconn.Adopt(nc).Current()
	if err != nil {
		return nil, err
	}
	conn.OnDenied(func(denial *natsconn.DeniedError) {
		if denial.Subject == subject {
			conn.Abort(denial)
		}
	})
	var parts assembler
	sub, err := nc.Subscribe(subject, func(msg *nats.Msg) {
		if sender, state, whole := parts.add(msg.Header.Get(partHeader), msg.Data); whole {
			hear(sender, state)
		}
	})
	if err != nil {
		conn.Release()
		return nil, err
	}
	return &Channel{conn: conn, subject: subject, sub: sub}, nil
}

// Send publishes a state. The sender's name has no spaces, and is used from one goroutine.
func (c *Channel) Send(sender string, state []byte) error {
	round := rand.Uint32()
	size := int(max(min(maxPart, c.conn.MaxPayload()-headerRoom), 1))
	parts := [][]byte{nil}
	if len(state) > 0 {
		parts = slices.Collect(slices.Chunk(s2.EncodeBetter(nil, state), size))
	}
	for i, part := range parts {
		header := nats.Header{partHeader: {fmt.Sprint(sender, " ", round, i, len(parts))}}
		if err := c.conn.Conn.PublishMsg(&nats.Msg{Subject: c.subject, Header: header, Data: part}); err != nil {
			return err
		}
	}
	return nil
}

// Lost is closed when the connection loses its server, or the server denies the subject.
func (c *Channel) Lost() <-chan struct{} { return c.conn.Lost() }

// Err says why the channel is lost, or is nil. A denial is a [natsconn.DeniedError].
func (c *Channel) Err() error { return c.conn.Err() }

// Leave ends the subscription. The connection stays open.
func (c *Channel) Leave() {
	_ = c.sub.Unsubscribe() // fails only on a closed connection
	c.conn.Release()
}
