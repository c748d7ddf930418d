// Package natslink joins a [driver.Driver] to a NATS connection.
package natslink

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

var _ driver.Link = (*Link)(nil)

// ErrNoStream is the reply to a publish that nothing listens for.
var ErrNoStream = errors.New("no stream answered: it is gone, has no leader, or does not listen on the subject")

// Link is a [driver.Link] on a NATS connection.
type Link struct {
	life    context.Context
	conn    *natsconn.Conn
	running *sync.WaitGroup
	// inbox starts each reply subject, and ends with a dot.
	inbox string
	close func()

	frames *natsconn.Frames
	reply  []byte
	timer  *time.Timer
	taken  []ingest.Event

	mu     sync.Mutex
	events []ingest.Event
	wake   wake.Signal
}

// New listens for replies until it is closed. The work that it is given ends with life, and counts in running.
func New(life context.Context, conn *natsconn.Conn, running *sync.WaitGroup) (*Link, error) {
	l := &Link{life: life, conn: conn, running: running, inbox: conn.Inbox() + ".", frames: conn.Frames(), timer: time.NewTimer(0), wake: wake.New()}
	l.reply = []byte(l.inbox)
	unsubscribe, err := conn.SubscribeRaw(l.inbox+">", l.hear)
	if err != nil {
		return nil, err
	}
	unhear := conn.OnDenied(func(denial *natsconn.DeniedError) {
		if !denial.Subscribe && denial.Subject != "" {
			l.add(ingest.Fault{Err: denial, Subject: denial.Subject})
		}
	})
	l.close = func() {
		unhear()
		unsubscribe()
	}
	return l, nil
}

// Close stops listening.
func (l *Link) Close() { l.close() }

func (l *Link) hear(reply *natsconn.Delivery) {
	ref, ok := ingest.ParseRef(string(reply.Subject[len(l.inbox):]))
	status, _ := header.Status(reply.Header)
	ack, err := jsapi.DecodeAck(status, reply.Body)
	switch {
	case !ok, errors.Is(err, jsapi.ErrNotAck): // an application may answer every request on the subject
	case errors.Is(err, nats.ErrNoResponders):
		l.add(ingest.Reply{Ref: ref, Err: ErrNoStream})
	default:
		l.add(ingest.Reply{Ref: ref, Ack: ack, Err: err})
	}
}

func (l *Link) add(event ingest.Event) {
	l.mu.Lock()
	l.events = append(l.events, event)
	l.mu.Unlock()
	l.wake.Raise()
}

// Publish implements [driver.Link], as do the methods below.
func (l *Link) Publish(subject string, ref ingest.Ref, header, body []byte) {
	if !ref.AsksForAck() {
		l.frames.Publish(subject, nil, header, body)
		return
	}
	l.reply = ref.Append(l.reply[:len(l.inbox)])
	l.frames.Publish(subject, l.reply, header, body)
}

func (l *Link) Send() error                 { return l.frames.Send() }
func (l *Link) CatchUp(ctx context.Context) { l.conn.CatchUp(ctx) }
func (l *Link) Wake()                       { l.wake.Raise() }
func (l *Link) Now() time.Time              { return time.Now() }

func (l *Link) Go(work func(context.Context) ingest.Event) {
	l.running.Go(func() {
		if event := work(l.life); event != nil {
			l.add(event)
		}
	})
}

func (l *Link) Wait(ctx context.Context, deadline time.Time) ([]ingest.Event, error) {
	if wait := time.Until(deadline); wait > 0 {
		l.timer.Reset(wait)
		select {
		case <-l.wake:
		case <-l.timer.C:
		case <-l.conn.Lost():
		case <-ctx.Done():
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.taken)
	l.taken, l.events = l.events, l.taken[:0]
	if len(l.taken) == 0 && l.conn.Err() != nil {
		return nil, l.conn.Err()
	}
	return l.taken, ctx.Err()
}

// AwaitEnd waits for a driver that has been closed, and then ends the work beside it by cancel.
// If ctx ends first, it cancels both, and cuts the connection if even that does not end them.
func AwaitEnd(ctx context.Context, conn *natsconn.Conn, cancel func(), writing, beside *sync.WaitGroup) {
	ended := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		cancel()
		select {
		case <-ended:
		case <-time.After(500 * time.Millisecond):
			conn.Abort(errors.New("the server is not reading"))
		}
	})
	defer stop()
	writing.Wait()
	cancel()
	beside.Wait()
	close(ended)
}
