// Package advisor turns the events of a table of senders into advisories, and delivers them.
//
// Each sender's advisories go out in order, and an event leaves the table only
// once it is delivered. A reliable one is stored once: whenever the advisor
// cannot know what was stored, as after a takeover or a lost answer, it reads
// the advisory stream to see. Where it may not, the stream's duplicate window
// is the limit of that guarantee.
package advisor

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/ksuid"

	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// window is how many advisories await their answers at once.
	window = 4000
	// replyTimeout is how long a server has to answer.
	replyTimeout = 5 * time.Second
)

// Options say what to publish, and where.
type Options struct {
	// Conn reconnects by itself, and may be down at any time.
	Conn               *nats.Conn
	Site, Stream, Flow string
	// InspectField is what names the sender.
	InspectField string
	// Subject may hold %s for the event and %v for the sender.
	Subject string
	// Reliable waits for a stream to store each advisory.
	Reliable bool
	Logger   *slog.Logger
	// Published and Failed are told of each attempt's outcome.
	Published, Failed func(idtrack.Kind)
	// Dropped is told of each advisory that can never be delivered.
	Dropped func()
}

// Advisor delivers one table's events, for one term as leader.
type Advisor struct {
	Options
	table *idtrack.Table
	flow  [sha256.Size]byte

	// conn is Conn, with the routing that its URL asks for.
	conn *natsconn.Reconnecting
	// streams listen for advisories. It is empty while that is unknown.
	streams []*jetstream.StreamInfo
	// recalled says that streams and stored are up to date, and blind that the account may not look.
	recalled, blind bool
	recalledAt      time.Time
	// unheard says that some advisory had no stream, which an operator may since have put right.
	unheard bool
	// stored has the undelivered events, and those yet to be made again, that a stream already has.
	stored map[ksuid.KSUID]struct{}
	// storedUntil is the time of the latest of them.
	storedUntil time.Time
	warned      map[string]bool
}

// New starts nothing.
func New(table *idtrack.Table, opts Options) *Advisor {
	return &Advisor{
		Options: opts, table: table, flow: flowDigest(opts.Site, opts.Stream, opts.Flow),
		stored: map[ksuid.KSUID]struct{}{}, warned: map[string]bool{},
	}
}

// Run delivers events as they come, until ctx ends. No failure stops it or holds up the table.
func (a *Advisor) Run(ctx context.Context) {
	a.conn = natsconn.Adopt(a.Conn)
	retry := backoff.Policy{Initial: 100 * time.Millisecond, Max: 2 * time.Second}
	var warnedAt time.Time
	merged := a.table.Stats().Merged
	for failures := 0; ctx.Err() == nil; {
		events := a.table.Undelivered(window)
		if len(events) == 0 {
			a.table.AwaitEvents(ctx)
			continue
		}
		if now := a.table.Stats().Merged; now > merged {
			a.Logger.Warn("too many advisories are waiting, so only each sender's latest is kept", "merged", now-merged)
			merged = now
		}
		switch err := a.deliver(ctx, events); {
		case err == nil:
			a.table.Delivered(events[len(events)-1].Number)
			failures = 0
			if !warnedAt.IsZero() {
				a.Logger.Info("advisories are being delivered again")
				warnedAt = time.Time{}
			}
		case ctx.Err() == nil:
			if time.Since(warnedAt) > time.Minute {
				a.Logger.Warn("advisories are delayed", "subject", a.Subject, "waiting", a.table.Stats().Undelivered, "error", err)
				warnedAt = time.Now()
			}
			_ = backoff.Sleep(ctx, retry.Delay(failures))
			failures++
		}
	}
}

func (a *Advisor) deliver(ctx context.Context, events []idtrack.Event) error {
	switch {
	case !a.conn.IsConnected():
		a.Failed(events[0].Kind)
		return nats.ErrDisconnected
	case a.Reliable:
		err := a.store(ctx, events)
		if err != nil {
			a.recalled = false
		}
		return err
	}
	for _, e := range events {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		msg := &nats.Msg{Subject: subject(a.Subject, e, true), Data: a.body(e, a.eventID(e))}
		if err := a.conn.PublishMsg(msg); err != nil {
			if !a.giveUp(e, err) {
				return err
			}
		} else {
			a.Published(e.Kind)
		}
		a.table.Delivered(e.Number)
	}
	// Waiting for the server keeps a burst to the pace of the link.
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	if err := a.conn.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("the last advisories may be lost: %w", err)
	}
	return nil
}

func (a *Advisor) warnOnce(message string, args ...any) {
	if !a.warned[message] {
		a.warned[message] = true
		a.Logger.Warn(message, args...)
	}
}
