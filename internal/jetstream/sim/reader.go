package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/queue"
)

var errMissed = errors.New("a delivery's number is not the next")

// reader reads the source for an attempt, and commits what the driver confirms.
type reader struct {
	*attempt
	more signal
	// window is what has been read and not committed, in order.
	window []inWindow
	// copiedTo is the floor when reading began, and acked is how many acknowledgements the source is known to have.
	copiedTo, acked uint64
}

type inWindow struct {
	*connector.Message
	done bool
}

func (r *reader) run(ctx context.Context, start connector.Start) error {
	r.copiedTo = start.Checkpoint.Floor
	if r.QueueSource {
		return r.readQueue(ctx, start)
	}
	for from := r.copiedTo + 1; ; {
		err := r.flow.Source.Scan(ctx, connector.Range{Filter: filter, From: from}, r.source.lastSeq(), func(m *connector.Message) error {
			from = m.Position.Seq + 1
			r.write(m)
			return nil
		})
		if err == nil {
			err = r.waitFor(&r.more, r.now.Add(time.Hour))
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) readQueue(ctx context.Context, start connector.Start) error {
	var deliveries queue.Deliveries
	if err := r.call(r.toSource, func() { deliveries.Last = r.durable.reset() }); err != nil {
		return err
	}
	stored := queue.Stored{Start: start}
	feed := feed{reader: r}
	for {
		deliveries.Acked(r.acked, feed.arrivedTo)
		msgs, err := feed.next()
		if err != nil {
			return err
		}
		for _, gap := range deliveries.Doubts(msgs) {
			if r.without == GapCheck {
				break
			}
			if err := gap.Check(ctx, r.flow.Source, filter); err != nil {
				return err
			}
		}
		msgs = slices.DeleteFunc(msgs, func(m connector.Message) bool { return m.Kind == connector.Marker })
		for i := range msgs {
			has, err := stored.Has(ctx, &msgs[i])
			switch {
			case err != nil:
				return err
			case has:
				r.window = append(r.window, inWindow{Message: &msgs[i]})
				r.Stored(&msgs[i])
			default:
				r.write(&msgs[i])
			}
		}
	}
}

func (r *reader) write(m *connector.Message) {
	r.window = append(r.window, inWindow{Message: m})
	r.driver.Queue([]*connector.Message{m})
}

// Stored implements [connector.Results].
func (r *reader) Stored(msgs ...*connector.Message) {
	for _, m := range msgs {
		r.audit.acknowledged(m.Position.Seq)
		r.window[slices.IndexFunc(r.window, func(held inWindow) bool { return held.Message == m })].done = true
	}
	for len(r.window) > 0 && r.window[0].done {
		r.commit(r.window[0].Message)
		r.window = r.window[1:]
	}
}

func (r *reader) commit(m *connector.Message) {
	seq := m.Position.Seq
	if r.trace != nil {
		r.logf("%s commits %d", r.name, seq)
	}
	if seq > r.checkpoint.Floor {
		r.checkpoint.PassMessage(provenance.PointOf(m))
	}
	if r.QueueSource {
		r.toSource.out.send(func() {
			r.durable.ack(seq)
			r.toSource.in.send(func() { r.acked++ })
		})
	}
}

// The rest of [connector.Results] has no work: no gate skips a message, and the flow holds at one that is refused.

func (r *reader) Skipped(*connector.Message)                              {}
func (r *reader) Refused(context.Context, *connector.Message, error) bool { return false }
func (r *reader) Retrying(*connector.Message, error)                      {}
func (r *reader) Failed(error)                                            {}

// feed pulls from the durable, and checks the numbers of its deliveries.
type feed struct {
	*reader
	arrived []connector.Message
	// arrivedTo is the highest sequence so far.
	arrivedTo uint64
	news      signal
	// wanted is how many the last pull has yet to bring, and askAgain is when it has expired.
	wanted   int
	askAgain time.Time
	number   uint64
	missed   bool
}

func (f *feed) next() ([]connector.Message, error) {
	for len(f.arrived) == 0 && !f.missed {
		if f.wanted <= 0 || !f.now.Before(f.askAgain) {
			f.ask()
		}
		if err := f.waitFor(&f.news, f.askAgain); err != nil {
			return nil, err
		}
	}
	if f.missed {
		return nil, errMissed
	}
	msgs := f.arrived
	f.arrived = nil
	return msgs, nil
}

func (f *feed) ask() {
	f.wanted, f.askAgain = 1+f.rand.IntN(16), f.now.Add(pullLifetime)
	request := &pull{wanted: f.wanted, deliver: f.deliver}
	f.toSource.out.send(func() {
		f.heartbeat(f.durable.deliveredTo, f.durable.deliveries)
		f.durable.ask(request)
	})
}

// heartbeat tells the reader where the durable stands.
func (f *feed) heartbeat(seq, number uint64) {
	f.toSource.in.send(func() {
		f.missed = f.missed || number != f.number
		f.arrived = append(f.arrived, connector.Message{Kind: connector.Marker, Position: connector.Position{Seq: seq}})
		f.news.raise()
	})
}

func (f *feed) deliver(m *connector.Message, number uint64) {
	if f.trace != nil {
		f.logf("SOURCE delivers %d to %s as number %d", m.Position.Seq, f.prefix, number)
	}
	f.toSource.in.send(func() {
		f.number++
		f.wanted--
		f.arrivedTo = max(f.arrivedTo, m.Position.Seq)
		f.missed = f.missed || number != f.number
		f.arrived = append(f.arrived, *m)
		f.news.raise()
	})
}
