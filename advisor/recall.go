package advisor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/ksuid"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// clockMargin allows for a source whose clock is ahead of the advisory stream's.
const clockMargin = 30 * time.Second

// prepare finds the advisory streams, and which events from the given time on they already have.
func (a *Advisor) prepare(ctx context.Context, from time.Time) error {
	if a.blind || a.recalled && (!a.unheard || time.Since(a.recalledAt) < patience) {
		return nil
	}
	err := a.survey(ctx)
	for _, stream := range a.streams {
		if err == nil {
			err = a.recall(ctx, stream, from.Add(-clockMargin))
		}
	}
	if err != nil && !lasting(err) {
		return fmt.Errorf("see what the advisory stream holds: %w", err)
	}
	if err != nil {
		a.blind = errors.Is(err, nats.ErrPermissionViolation)
		a.warnOnce("cannot read the advisory stream, so only its duplicate window stops repeats after a failover", "error", err)
	}
	a.recalled, a.recalledAt, a.unheard = true, time.Now(), false
	return nil
}

// lasting reports whether asking again would be of no use.
func lasting(err error) bool {
	refused, _ := errors.AsType[*jetstream.APIError](err)
	return errors.Is(err, nats.ErrPermissionViolation) || refused != nil && refused.Code == http.StatusBadRequest
}

// ask runs one request to the JetStream API, and ends it early if the server forbids it.
func (a *Advisor) ask(ctx context.Context, about string, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	result, denials := make(chan error), natsconn.WatchDenials(a.Conn)
	go func() { result <- request(ctx) }()
	for check := time.Tick(50 * time.Millisecond); ; {
		select {
		case err := <-result:
			return err
		case <-check:
			if err := denials.Next(about); err != nil {
				cancel()
				return cmp.Or(err, <-result)
			}
		}
	}
}

func (a *Advisor) survey(ctx context.Context) error {
	js, err := jetstream.New(a.Conn)
	if err != nil {
		return err
	}
	a.js, a.streams = js, nil
	// Names come from the cluster's own records, so a stream that is down is among them.
	var names []string
	err = a.ask(ctx, "STREAM.NAMES", func(ctx context.Context) error {
		list := js.StreamNames(ctx, jetstream.WithStreamListSubject(pattern(a.Subject)))
		for name := range list.Name() {
			names = append(names, name)
		}
		return list.Err()
	})
	if err != nil {
		return err
	}
	streams := make([]*jetstream.StreamInfo, len(names))
	for i, name := range names {
		err := a.ask(ctx, "STREAM.INFO", func(ctx context.Context) error {
			stream, err := js.Stream(ctx, name)
			if err == nil {
				streams[i] = stream.CachedInfo()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	a.streams = streams
	return nil
}

// recall notes the ids of this flow's advisories that stream has, of events from the given time on.
func (a *Advisor) recall(ctx context.Context, stream *jetstream.StreamInfo, from time.Time) error {
	if stream.State.Msgs == 0 || stream.State.LastTime.Before(from) {
		return nil
	}
	settings := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &from, HeadersOnly: true}
	// Older servers want a filter within the stream's subjects, and a transform stores under others.
	if listens := stream.Config.Subjects; len(listens) == 1 && stream.Config.SubjectTransform == nil {
		settings.FilterSubject, _ = subjects.Intersect(listens[0], pattern(a.Subject))
	}
	var reader *Reader
	err := a.ask(ctx, "CONSUMER.CREATE", func(ctx context.Context) (err error) {
		reader, err = NewReader(ctx, a.js, stream.Config.Name, settings)
		return err
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	for err == nil && reader.Left > 0 && reader.Last < stream.State.LastSeq {
		err = a.ask(ctx, "CONSUMER.MSG.NEXT", func(ctx context.Context) error {
			return reader.Pull(ctx, func(msg *nats.Msg) { a.noteStored(msg.Header.Get(jetstream.MsgIDHeader), from) })
		})
	}
	return err
}

func (a *Advisor) noteStored(msgID string, from time.Time) {
	id, err := ksuid.Parse(msgID)
	if err != nil || !bytes.HasPrefix(id.Payload(), a.flow[:flowTagSize]) || id.Time().Before(from) {
		return
	}
	if a.stored[id] = struct{}{}; id.Time().After(a.storedUntil) {
		a.storedUntil = id.Time()
	}
}
