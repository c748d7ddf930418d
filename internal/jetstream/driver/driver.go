// Package driver carries out what an [ingest.Machine] decides: it encodes and sends the copies,
// makes the reads that the machine asks for, and moves the checkpoint as copies are confirmed.
//
// It reaches the target only through a [Link] and a [connector.Log], so it runs in the simulator as it does on NATS.
package driver

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// Link is the connection to the target, and the clock.
type Link interface {
	// Publish gathers a message, and Send sends what has been gathered. The bytes are valid only during the call.
	Publish(subject string, ref ingest.Ref, header, body []byte)
	Send() error
	// Go runs work beside the driver. Its result, unless that is nil, comes as an event.
	Go(work func(context.Context) ingest.Event)
	// CatchUp waits until all that is on the link has arrived.
	CatchUp(ctx context.Context)
	// Wait returns the events so far. If there are none it waits for one, for Wake or for the deadline.
	Wait(ctx context.Context, deadline time.Time) ([]ingest.Event, error)
	Wake()
	Now() time.Time
}

// Gate stops some messages on their way to the target.
type Gate interface {
	// Stops reports, without I/O, whether m has to wait for Clear.
	Stops(m *connector.Message) bool
	// Clear is called once all before m is confirmed. An error holds the flow at m, unless it is a [Refusal].
	Clear(ctx context.Context, m *connector.Message) (skip bool, err error)
}

// Refusal is a fault of the message itself: the target will never take it as it is.
type Refusal struct{ Err error }

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// Config describes one attempt at writing.
type Config struct {
	Ingest ingest.Config
	Tuning ingest.Tuning
	Link   Link
	// Results hears the fate of each message.
	Results connector.Results
	Copies  Copies
	Gates   []Gate
	// Fence is nil where the target cannot be searched for the flow's copies.
	Fence *Fence
	// ChangeFence takes its place for a source that is not a stream.
	ChangeFence *ChangeFence
	// Replica is nil unless the target is one. It then needs no Fence.
	Replica *Replica

	// Solo reports whether a message's subject leaves no room for a batch's reply subject. It may be nil.
	Solo func(m *connector.Message) bool
	// Check asks whether an idle target is still there. It may be nil.
	Check func(ctx context.Context) error
	// Confirmed hears of the last of some copies that the target has stored. It may be nil.
	Confirmed func(subject string, bare bool)
	// SlowedDown hears that the target has no room for another batch. It may be nil.
	SlowedDown func()
}

// Driver is one attempt at writing. Queue, Busy and Close may be called from any goroutine. All else belongs to Run's.
type Driver struct {
	cfg     Config
	link    Link
	copies  *Copies
	fence   *Fence
	replica *Replica
	machine *ingest.Machine

	mu       sync.Mutex
	incoming []*connector.Message
	closing  bool
	// busy says that some message was waiting or pending when the turn began.
	busy bool

	// waiting holds the messages that the machine has not been given. pending holds those that it has not confirmed.
	waiting, pending []*connector.Message
	// bare is the one among pending that has no provenance headers, or nil.
	bare  *connector.Message
	items []ingest.Item
	// subject is the last that was sent in a batch. A control message needs one too.
	subject string
	done    bool
}

// New starts nothing.
func New(cfg Config) *Driver {
	d := &Driver{cfg: cfg, link: cfg.Link, copies: &cfg.Copies, fence: cfg.Fence, replica: cfg.Replica}
	var start ingest.Start
	if d.fence != nil {
		start = d.fence.begin(d.copies, cfg.Ingest.BatchPrefix)
	}
	if cfg.ChangeFence != nil {
		start, cfg.Ingest.Diverges, d.copies.marksChanges = cfg.ChangeFence.start, true, true
	}
	if d.replica != nil {
		d.replica.filler.Subject = d.replica.FillerSubject
		cfg.Ingest.Sequenced, d.copies.Encoder.Headers.Verbatim = true, true
	}
	cfg.Ingest.Fenced, cfg.Ingest.EveryID, cfg.Ingest.IDSize = d.fence != nil || cfg.ChangeFence != nil, d.copies.EveryID, maxIDSize
	d.machine = ingest.New(cfg.Ingest, start, cfg.Tuning, d.link.Now())
	return d
}

// Queue takes messages, and returns at once.
func (d *Driver) Queue(msgs []*connector.Message) {
	d.mu.Lock()
	d.incoming = append(d.incoming, msgs...)
	d.mu.Unlock()
	d.link.Wake()
}

// Busy reports whether a message that was queued may still be without its fate.
func (d *Driver) Busy() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.busy || len(d.incoming) > 0
}

// Close makes Run return once what was sent is confirmed.
func (d *Driver) Close() {
	d.mu.Lock()
	d.closing = true
	d.mu.Unlock()
	d.link.Wake()
}

// Tuning is for the next attempt. It may be called once Run has returned.
func (d *Driver) Tuning() ingest.Tuning { return d.machine.Tuning() }

// Run writes until it is closed, or meets a fault.
func (d *Driver) Run(ctx context.Context) error {
	for !d.done {
		if err := d.turn(ctx); err != nil {
			return d.holding(err)
		}
	}
	return nil
}

// turn takes in new messages, and deals with whatever has happened.
func (d *Driver) turn(ctx context.Context) (err error) {
	if d.collect() {
		err = d.step(ctx, ingest.Close{})
	} else {
		err = d.admit(ctx)
	}
	if err != nil || d.done {
		return err
	}
	events, err := d.link.Wait(ctx, d.machine.Deadline())
	if err != nil {
		return err
	}
	for _, event := range events {
		if fault, ok := event.(ingest.Fault); ok && fault.Subject != "" && !d.uses(fault.Subject) {
			continue
		}
		if err := d.step(ctx, event); err != nil {
			return err
		}
	}
	return d.step(ctx, ingest.Tick{})
}

func (d *Driver) uses(subject string) bool {
	return subject == d.subject || slices.ContainsFunc(d.pending, func(m *connector.Message) bool { return m.Subject == subject })
}

// collect takes over what Queue was given, and reports whether Close was called.
func (d *Driver) collect() (closing bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = append(d.waiting, d.incoming...)
	clear(d.incoming)
	d.incoming = d.incoming[:0]
	d.busy = len(d.waiting) > 0 || len(d.pending) > 0
	return d.closing
}

// step gives the machine an event, and then the answer to any survey that it asks for.
func (d *Driver) step(ctx context.Context, event ingest.Event) error {
	for event != nil {
		actions := d.machine.Step(event, d.link.Now())
		event = nil
		for _, action := range actions {
			if survey, ok := action.(ingest.Survey); ok {
				event = d.survey(ctx, survey)
			} else if err := d.act(ctx, action); err != nil {
				return err
			}
		}
		if err := d.link.Send(); err != nil {
			return err
		}
	}
	return nil
}

func (d *Driver) act(ctx context.Context, action ingest.Action) error {
	switch action := action.(type) {
	case ingest.Send:
		d.send(action)
	case ingest.Control:
		d.link.Publish(d.subject, action.Ref, nil, nil)
	case ingest.Probe:
		d.link.Publish(d.subject, action.Ref, d.copies.probe(d.pending[action.Index]), nil)
	case ingest.Confirm:
		d.confirm(action)
	case ingest.Look:
		d.look(action)
	case ingest.CatchUp:
		d.link.Go(func(ctx context.Context) ingest.Event {
			d.link.CatchUp(ctx)
			return ingest.CaughtUp{}
		})
	case ingest.Check:
		d.check()
	case ingest.Refuse:
		return d.refused(ctx, action.Err)
	case ingest.Broken:
		if d.fence != nil {
			d.fence.Source.Amend(func(c *checkpoint.Checkpoint) { c.Confirmed.Broken = action.Batch })
		}
	case ingest.SlowDown:
		if d.cfg.SlowedDown != nil {
			d.cfg.SlowedDown()
		}
	case ingest.Done:
		d.done = true
	case ingest.Fail:
		return action.Err
	}
	return nil
}

func (d *Driver) survey(ctx context.Context, asked ingest.Survey) ingest.Surveyed {
	oldest := d.pending[0]
	if d.cfg.ChangeFence != nil {
		return d.cfg.ChangeFence.survey(ctx, asked, oldest, d.link.Now())
	}
	return d.fence.survey(ctx, asked, oldest, oldest == d.bare)
}

func (d *Driver) look(asked ingest.Look) {
	subject := d.subject
	d.link.Go(func(ctx context.Context) ingest.Event {
		switch {
		case d.replica != nil:
			return d.replica.look(ctx, asked)
		case d.cfg.ChangeFence != nil:
			return look(ctx, d.cfg.ChangeFence, asked, subject)
		}
		return look(ctx, d.fence, asked, subject)
	})
}

func (d *Driver) sendChain(s ingest.Send) {
	guard := s.Guard
	for i, m := range d.pending[s.Index : s.Index+s.Count] {
		var ref ingest.Ref
		if i == s.Count-1 {
			ref = s.Ref
		}
		header, body := d.copies.encode(m, false, "", 0, guard)
		d.link.Publish(m.Subject, ref, header, body)
		guard.Precondition.Seq++
	}
}

func (d *Driver) send(s ingest.Send) {
	if s.Chained {
		d.sendChain(s)
		return
	}
	ref, guard := s.Ref, s.Guard
	if s.Commit {
		ref.Op = ingest.Commit
	}
	for i := s.Index; i < s.Index+s.Count; i++ {
		m, previous := d.pending[i], d.copies.previous
		if i > 0 {
			previous = d.pending[i-1].Position.Seq
		}
		header, body := d.copies.encode(m, m == d.bare, s.CopyBatch, previous, guard)
		d.link.Publish(m.Subject, ref, header, body)
		if ref.Op != ingest.Plain {
			d.subject = m.Subject
		}
		ref.Seq, ref.Op = ref.Seq+1, ingest.Append
		if !s.GuardsAll {
			guard = ingest.Guard{}
		}
	}
}

func (d *Driver) check() {
	if d.cfg.Check == nil {
		return
	}
	d.link.Go(func(ctx context.Context) ingest.Event {
		if err := d.cfg.Check(ctx); err != nil {
			return ingest.Fault{Err: err}
		}
		return nil
	})
}

func (d *Driver) confirm(c ingest.Confirm) {
	stored := d.pending[:c.Count]
	last := stored[len(stored)-1]
	bare := last == d.bare
	d.copies.previous = last.Position.Seq
	if bare {
		d.bare, d.copies.previous = nil, 0
	}
	if d.fence != nil {
		d.fence.confirm(c, provenance.PointOf(last), last.Subject, d.copies.Encoder.SizeLimit)
	}
	if d.cfg.Confirmed != nil {
		d.cfg.Confirmed(last.Subject, bare)
	}
	copies := stored
	if d.replica != nil {
		copies = d.replica.withoutFillers(stored)
	}
	d.cfg.Results.Stored(copies...)
	clear(stored)
	d.pending = d.pending[c.Count:]
}

// holding says at which message a fault holds the flow.
func (d *Driver) holding(err error) error {
	held := d.pending
	if len(held) == 0 {
		held = d.waiting
	}
	switch {
	case len(held) == 0, d.replica != nil && held[0] == &d.replica.filler:
		return err
	case held[0].Position.Seq > 0:
		return fmt.Errorf("holding at source sequence %d: %w", held[0].Position.Seq, err)
	}
	return fmt.Errorf("holding at the change of %q: %w", held[0].Key, err)
}
