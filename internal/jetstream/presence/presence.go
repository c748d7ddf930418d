// Package presence tells whether any flow is writing to a stream, wherever that flow runs.
//
// A flow holds a subscription on the target's servers for as long as it has the stream open. The servers
// drop that with the connection, so it shows an idle flow and not a killed one. Nothing is stored or answered.
package presence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// ErrUnknown means that the server's answers show nothing either way.
var ErrUnknown = errors.New("there is no telling whether a flow is writing to it")

// inboxes starts the subjects that every user of sr may subscribe to.
func inboxes(conn *natsconn.Conn) string { return cmp.Or(conn.Opts.InboxPrefix, "_INBOX") }

// subject has the domain, because leaf nodes share subscriptions and may each have a stream of one name.
func subject(stream jsapi.Stream) string {
	return inboxes(stream.Conn) + ".sr-writes." + cmp.Or(stream.Conn.Domain(), "_") + "." + stream.Name
}

// Announce shows that the caller writes to a stream, until it calls withdraw or loses its connection.
func Announce(stream jsapi.Stream) (withdraw func(), err error) {
	return stream.Conn.SubscribeRaw(subject(stream), func(*natsconn.Delivery) {})
}

// HasWriter reports whether anybody has announced that they write to a stream.
func HasWriter(ctx context.Context, stream jsapi.Stream) (bool, error) {
	const timeout = 30 * time.Second
	conn := stream.Conn
	replies := conn.Inbox()
	sub, err := conn.SubscribeSync(replies + ".*")
	if err != nil {
		return false, err
	}
	defer func() { _ = sub.Unsubscribe() }()

	// The server says at once if a request has no subscriber. The second request has none
	// for certain, so silence about it means a wildcard subscriber or a missing permission.
	err = errors.Join(conn.PublishRequest(subject(stream), replies+".stream", nil), conn.PublishRequest(subject(stream)+".nobody", replies+".control", nil))
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := conn.FlushWithContext(ctx); err != nil {
		return false, err
	}
	unheard, _, err := sub.Pending()
	if err == nil && unheard == 0 {
		err = fmt.Errorf("%w: this user may not publish to %s.>, or some client subscribes to all of that", ErrUnknown, inboxes(conn))
	}
	return unheard == 1, err
}
