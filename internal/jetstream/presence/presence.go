// Package presence tells whether any flow is writing to a stream, wherever that flow runs.
//
// A flow holds a subscription on the target's servers for as long as it has the stream open. The servers
// drop that with the connection, so it shows an idle flow and not a killed one. Nothing is answered.
//
// The subscription is below the flow's inbox prefix, since its user may have no other subjects. A flow
// with a prefix of its own therefore records that, and whoever asks passes on the records that it has.
package presence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// ErrUnknown means that the server's answers show nothing either way.
var ErrUnknown = errors.New("there is no telling whether a flow is writing to it")

// subject has the domain, because leaf nodes share subscriptions and may each have a stream of one name.
func subject(stream jsapi.Stream, inboxPrefix string) string {
	return inboxPrefix + ".sr-writes." + cmp.Or(stream.Conn.Domain(), "_") + "." + stream.Name
}

// Announce shows that the caller writes to a stream, until it calls withdraw or loses its connection.
func Announce(stream jsapi.Stream) (withdraw func(), err error) {
	return stream.Conn.SubscribeRaw(subject(stream, stream.Conn.InboxPrefix()), func(*natsconn.Delivery) {})
}

// HasWriter reports whether anybody has announced that they write to a stream:
// under the default inbox prefix, the caller's own, or one of those recorded.
func HasWriter(ctx context.Context, stream jsapi.Stream, recorded []string) (bool, error) {
	prefixes := append([]string{natsconn.DefaultInboxPrefix, stream.Conn.InboxPrefix()}, recorded...)
	slices.Sort(prefixes)
	var unknown error
	for _, prefix := range slices.Compact(prefixes) {
		if !subjects.Literal(prefix) { // no flow has such a prefix
			continue
		}
		found, err := hasWriterUnder(ctx, stream, prefix)
		if errors.Is(err, ErrUnknown) {
			unknown = err
		} else if found || err != nil {
			return found, err
		}
	}
	return false, unknown
}

func hasWriterUnder(ctx context.Context, stream jsapi.Stream, prefix string) (bool, error) {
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
	asked := subject(stream, prefix)
	err = errors.Join(conn.PublishRequest(asked, replies+".stream", nil), conn.PublishRequest(asked+".nobody", replies+".control", nil))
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
		err = fmt.Errorf("%w: this user may not publish to %s.sr-writes.>, or some client subscribes to all of that", ErrUnknown, prefix)
	}
	return unheard == 1, err
}
