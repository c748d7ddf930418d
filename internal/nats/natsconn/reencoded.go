package natsconn

import (
	"bytes"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/nats/header"
)

// subscribeReencoded is [Conn.SubscribeRaw] where nats.go owns the socket. Headers
// are encoded again from its map, so they are fit to read but not to copy.
func (c *Conn) subscribeReencoded(subject string, receive func(*Delivery)) (unsubscribe func(), err error) {
	sub, err := c.Subscribe(subject, func(msg *nats.Msg) {
		receive(&Delivery{Subject: []byte(msg.Subject), Reply: []byte(msg.Reply), Header: reencode(msg), Body: msg.Data})
	})
	if err != nil {
		return nil, err
	}
	unsubscribe = func() { _ = sub.Unsubscribe() } // fails only on a closed connection
	// As on a raw subscription, nothing is dropped: the caller bounds what it asks for.
	if err := sub.SetPendingLimits(-1, -1); err != nil {
		unsubscribe()
		return nil, err
	}
	return unsubscribe, nil
}

// reencode gives a message's header block. A status of the server's own goes
// back on the first line. A stored message, which has a reply subject, has none.
func reencode(msg *nats.Msg) []byte {
	block := header.Encode(msg.Header)
	code := msg.Header.Get("Status")
	if code == "" || msg.Reply != "" {
		return block
	}
	first := strings.TrimSuffix(header.Start, header.End) + " " + code + " " + msg.Header.Get("Description") + header.End
	return bytes.Replace(block, []byte(header.Start), []byte(first), 1)
}
