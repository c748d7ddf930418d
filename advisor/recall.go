package advisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/ksuid"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// clockMargin allows for a source whose clock is ahead of the advisory stream's.
const clockMargin = 30 * time.Second

// prepare finds the advisory streams, and which events from the given time on they already have.
func (a *Advisor) prepare(ctx context.Context, from time.Time) error {
	if a.blind || a.recalled && (!a.unheard || time.Since(a.recalledAt) < replyTimeout) {
		return nil
	}
	err := a.recallAll(ctx, from.Add(-clockMargin))
	if err != nil && !lasting(err) {
		return fmt.Errorf("see what the advisory stream holds: %w", err)
	}
	if err != nil {
		a.blind = errors.Is(err, natsconn.ErrDenied)
		a.warnOnce("cannot read the advisory stream, so only its duplicate window stops repeats after a failover", "error", err)
	}
	a.recalled, a.recalledAt, a.unheard = true, time.Now(), false
	return nil
}

// lasting reports whether asking again would be of no use.
func lasting(err error) bool {
	refusal, refused := errors.AsType[*jsapi.Error](err)
	return errors.Is(err, natsconn.ErrDenied) || refused && refusal.Status == http.StatusBadRequest
}

func (a *Advisor) recallAll(ctx context.Context, from time.Time) error {
	a.streams = nil
	conn, err := a.conn.Current()
	if err != nil {
		return err
	}
	defer conn.Release()
	a.streams, err = survey(ctx, conn, pattern(a.Subject))
	if err != nil {
		return err
	}
	for _, stream := range a.streams {
		if err := a.recall(ctx, conn, stream, from); err != nil {
			return err
		}
	}
	return nil
}

// survey describes the streams that listen on any subject of a pattern.
func survey(ctx context.Context, conn *natsconn.Conn, pattern string) ([]*jetstream.StreamInfo, error) {
	names, err := jsapi.StreamNames(ctx, conn, pattern)
	if err != nil {
		return nil, err
	}
	streams := make([]*jetstream.StreamInfo, len(names))
	for i, name := range names {
		streams[i], err = jsapi.Stream{Conn: conn, Name: name}.Info(ctx)
		if err != nil {
			return nil, err
		}
	}
	return streams, nil
}

// recall notes the ids of this flow's advisories that a stream has, of events from the given time on.
func (a *Advisor) recall(ctx context.Context, conn *natsconn.Conn, info *jetstream.StreamInfo, from time.Time) error {
	if info.State.Msgs == 0 || info.State.LastTime.Before(from) {
		return nil
	}
	recent := connector.Range{Since: from, HeadersOnly: true}
	// Older servers want a filter within the stream's subjects, and a transform stores under others.
	if listens := info.Config.Subjects; len(listens) == 1 && info.Config.SubjectTransform == nil {
		recent.Filter, _ = subjects.Intersect(listens[0], pattern(a.Subject))
	}
	stream := jsapi.Stream{Conn: conn, Name: info.Config.Name}
	return streamread.Read(ctx, stream, recent, info.State.LastSeq, func(m *connector.Message) error {
		a.noteStored(header.Get(m.RawHeader, jetstream.MsgIDHeader), from)
		return nil
	})
}

func (a *Advisor) noteStored(msgID string, from time.Time) {
	id, err := ksuid.Parse(msgID)
	if err != nil || !bytes.HasPrefix(id.Payload(), a.flow[:flowTagSize]) || id.Time().Before(from) {
		return
	}
	a.stored[id] = struct{}{}
	if id.Time().After(a.storedUntil) {
		a.storedUntil = id.Time()
	}
}
