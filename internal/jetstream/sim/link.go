package sim

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
)

var _ driver.Link = (*link)(nil)

// link is a [driver.Link] to the model.
type link struct {
	*attempt
	gathered []publish
	events   []ingest.Event
	news     signal
}

func (l *link) Publish(subject string, ref ingest.Ref, header, body []byte) {
	p := publish{subject: subject, ref: ref, header: l.weaken(ref, header), body: slices.Clone(body), inbox: l.hear}
	if !ref.AsksForAck() {
		p.inbox = nil
	}
	l.gathered = append(l.gathered, p)
}

// weaken copies a header block, with the lines of a safeguard that is taken out renamed to mean nothing.
func (l *link) weaken(ref ingest.Ref, header []byte) []byte {
	switch {
	case ref.Probes > 0, ref.Seq == ingest.Impossible:
	case l.without == Preconditions:
		return bytes.ReplaceAll(header, []byte("Nats-Expected-"), []byte("Nats-Expected-X"))
	case l.without == FirstID:
		return bytes.ReplaceAll(header, []byte(nats.MsgIdHdr), []byte("Xxxx-Msg-Id"))
	}
	return slices.Clone(header)
}

func (l *link) Send() error {
	if l.ended {
		return errCut
	}
	for _, p := range l.gathered {
		if l.trace != nil {
			l.logf("%s sends %d as %s %q", l.name, originalOf(p.body), p.ref.Append(nil), p.header)
		}
		l.toTarget.out.send(func() { l.arrive(p) })
	}
	if len(l.gathered) > 0 {
		l.invite()
	}
	l.gathered = l.gathered[:0]
	return nil
}

func (l *link) hear(reply ingest.Reply) {
	if l.trace != nil {
		l.logf("TARGET answers %s with %+v %v", reply.Ref.Append(nil), reply.Ack, reply.Err)
	}
	l.toTarget.in.send(func() { l.add(reply) })
}

func (l *link) add(event ingest.Event) {
	l.events = append(l.events, event)
	l.news.raise()
}

func (l *link) Go(work func(context.Context) ingest.Event) {
	l.spawn(func() error {
		if event := work(context.Background()); event != nil {
			l.add(event)
		}
		return nil
	})
}

func (l *link) Wait(_ context.Context, deadline time.Time) ([]ingest.Event, error) {
	err := l.waitFor(&l.news, deadline)
	events := l.events
	l.events = nil
	return events, err
}

func (l *link) CatchUp(context.Context) { _ = l.call(l.toTarget, func() {}) } // the next wait fails too
func (l *link) Wake()                   { l.news.raise() }
func (l *link) Now() time.Time          { return l.now }
