package advisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/ksuid"

	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

var errNoListener = errors.New("no stream listens on its subject")

// outgoing is an advisory on its way to a stream.
type outgoing struct {
	idtrack.Event
	id ksuid.KSUID
}

// store returns nil once every event is stored, or can never be.
func (a *Advisor) store(ctx context.Context, events []idtrack.Event) error {
	if err := a.prepare(ctx, events[0].At.Time()); err != nil {
		a.Failed(events[0].Kind)
		return err
	}
	// Any one publish can fail alone, so a sender's next goes only after its last is answered.
	var waves [][]outgoing
	depth := map[string]int{}
	ids := make([]ksuid.KSUID, len(events))
	for i, e := range events {
		ids[i] = a.eventID(e)
		if _, has := a.stored[ids[i]]; has {
			continue
		}
		if depth[e.Name] == len(waves) {
			waves = append(waves, nil)
		}
		waves[depth[e.Name]] = append(waves[depth[e.Name]], outgoing{e, ids[i]})
		depth[e.Name]++
	}
	for _, wave := range waves {
		if err := a.storeWave(ctx, wave); err != nil {
			return err
		}
	}
	for _, id := range ids {
		delete(a.stored, id)
	}
	if events[0].At.Time().After(a.storedUntil.Add(clockMargin)) && len(a.stored) > 0 {
		a.stored = map[ksuid.KSUID]struct{}{}
	}
	return nil
}

// storeWave publishes all of wave, then waits for the answers, and notes in a.stored what needs no repeat.
func (a *Advisor) storeWave(ctx context.Context, wave []outgoing) (failure error) {
	inbox := a.conn.NewInbox() + "."
	answers, err := a.conn.SubscribeSync(inbox + "*")
	if err != nil {
		return err
	}
	defer answers.Unsubscribe() //nolint:errcheck // fails only if it has ended already

	settle := func(o outgoing, err error) {
		if err == nil {
			a.Published(o.Kind)
		} else if !a.giveUp(o.Event, err) {
			failure = cmp.Or(failure, err)
			return
		}
		a.stored[o.id] = struct{}{}
	}
	awaited := 0
	for i, o := range wave {
		if err := a.publish(ctx, o, inbox+strconv.Itoa(i)); err != nil {
			settle(o, err)
		} else {
			awaited++
		}
		if failure != nil {
			break
		}
	}
	for ; awaited > 0; awaited-- {
		wait, cancel := context.WithTimeout(ctx, replyTimeout)
		answer, err := answers.NextMsgWithContext(wait)
		cancel()
		if err != nil {
			a.Failed(wave[len(wave)-awaited].Kind)
			failure = cmp.Or(failure, fmt.Errorf("no stream stored it: %w", err))
			if !errors.Is(err, nats.ErrNoResponders) {
				break
			}
		} else if i, err := strconv.Atoi(strings.TrimPrefix(answer.Subject, inbox)); err == nil && i >= 0 && i < len(wave) {
			_, err := jsapi.DecodeAck(answer.Header.Get("Status"), answer.Data)
			settle(wave[i], err)
		}
	}
	return failure
}

func (a *Advisor) publish(ctx context.Context, o outgoing, reply string) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	msg := &nats.Msg{Subject: subject(a.Subject, o.Event, true), Data: a.body(o.Event, o.id), Header: nats.Header{jetstream.MsgIDHeader: {o.id.String()}}}
	if !a.listenedFor(msg.Subject) {
		// A stream may expect one token where the name has several.
		if single := subject(a.Subject, o.Event, false); a.listenedFor(single) {
			msg.Subject = single
		} else {
			a.unheard = true
			return cmp.Or(a.conn.PublishMsg(msg), errNoListener) // a plain subscriber may still want it
		}
	}
	msg.Reply = reply
	return a.conn.PublishMsg(msg)
}

func (a *Advisor) listenedFor(subject string) bool {
	return len(a.streams) == 0 || slices.ContainsFunc(a.streams, func(stream *jetstream.StreamInfo) bool {
		return slices.ContainsFunc(stream.Config.Subjects, func(listens string) bool { return subjects.Match(listens, subject) })
	})
}

// giveUp counts a failure, and reports whether no retry can deliver this one advisory, which must then not hold up the others.
func (a *Advisor) giveUp(e idtrack.Event, err error) bool {
	a.Failed(e.Kind)
	if !errors.Is(err, nats.ErrMaxPayload) && !errors.Is(err, errNoListener) && !jsapi.Is(err, jsapi.MessageTooLarge) {
		return false
	}
	a.Dropped()
	a.warnOnce("an advisory cannot be stored, and others like it will only be counted: "+err.Error(), "subject", subject(a.Subject, e, true))
	return true
}
