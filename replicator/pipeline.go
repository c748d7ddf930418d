package replicator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/election"
)

// This file is one message's way from source to target:
//
//	read -> age, loop and sampling filters -> mapping -> write
//
// The way back, from confirmation to commit, is in results.go.

// How long each end may take to close once the flow has been told to stop.
const (
	writerGrace = 2 * time.Second
	readerGrace = 3300 * time.Millisecond
)

// attempt is one run of the pipeline, from asking where the flow stands to the
// first fault. Start-up, reconnection and takeover are all just a new attempt.
type attempt struct {
	*flow
	reader connector.Reader
	writer connector.Writer
	// screener is the writer, if it is one.
	screener connector.Screener
	window   *window
	fail     context.CancelCauseFunc

	// entries and out are reused for each batch.
	entries []entry
	out     []*connector.Message
}

// attempt copies until a fault, until ctx ends or, in a flow that runs once, until it is done.
func (f *flow) attempt(parent context.Context, source connector.Source, target connector.Target, opened func()) (err error) {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	a := &attempt{flow: f, fail: fail}
	a.window = newWindow(f.share, a)
	defer a.window.discard()
	if f.guardsFreezes() {
		guard := newFreezeGuard(f.log, fail, time.Now)
		f.guard.Store(guard)
		defer guard.start()()
	}

	a.reader, err = source.Open(ctx)
	if err != nil {
		return &endError{sourceEnd, err}
	}
	f.health.reached(sourceEnd)
	if holder, ok := a.reader.(connector.Holder); ok && f.guardsFreezes() {
		f.guard.Load().ask(ctx, holder)
	}
	closing, cancel := afterEnd(parent, readerGrace)
	defer cancel()
	defer func() {
		unsaved := a.closeReader(closing)
		passIsDone := err == nil
		if passIsDone && unsaved != nil { // a work queue may still hold what was moved
			err = &endError{sourceEnd, fmt.Errorf("%w: all was copied, but the source was not told; run the copy again: %w", connector.ErrFatal, unsaved)}
		}
	}()
	defer a.window.close() // after the writer's last answer, and before the reader saves

	a.writer, err = target.Open(ctx, a.reader, a)
	if err != nil {
		return &endError{targetEnd, err}
	}
	defer a.closeWriter(parent)
	if resumer, ok := a.writer.(connector.Resumer); ok {
		if err := resumer.Resume(ctx); err != nil {
			return &endError{targetEnd, err}
		}
	}
	if sizer, ok := a.writer.(connector.Sizer); ok {
		costs := sizer.Costs()
		a.window.overhead = costs.Overhead
		a.window.throttle.roundTrip = costs.RoundTrip
	}
	a.screener, _ = a.writer.(connector.Screener)
	opened()
	f.health.started(a)
	defer f.health.ended()

	err = a.pump(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// closeReader saves the position. It fails only if it could not reach the source.
func (a *attempt) closeReader(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readerGrace)
	defer cancel()
	err := a.reader.Close(ctx)
	if err != nil {
		a.log.Debug("closing the source", "error", err)
	}
	if errors.Is(err, connector.ErrUnreachable) {
		return err
	}
	return nil
}

// closeWriter confirms what is in flight, unless the flow is no longer this node's to write.
func (a *attempt) closeWriter(parent context.Context) {
	ctx, cancel := context.WithTimeout(election.Tenure(parent), writerGrace)
	defer cancel()
	if err := a.writer.Close(ctx); err != nil {
		a.log.Debug("closing the target", "error", err)
	}
}

func (a *attempt) pump(ctx context.Context) error {
	for {
		if err := a.window.awaitRoom(ctx); err != nil {
			return err
		}
		msgs, err := a.reader.Read(ctx)
		atEnd := err == connector.ErrEnd && len(msgs) == 0 //nolint:errorlint // a fault that wraps it is still a fault
		if atEnd && a.once != nil {
			return a.finish(ctx)
		}
		if err != nil {
			return &endError{sourceEnd, err}
		}

		now := time.Now()
		a.entries, a.out = a.entries[:0], a.out[:0]
		for i := range msgs {
			if err := a.admit(ctx, &msgs[i], now); err != nil {
				return err
			}
		}
		a.counts.read(a.entries)
		a.window.add(a.entries, now)
		if err := a.write(ctx, a.out); err != nil {
			return err
		}
		if len(a.out) < len(a.entries) {
			a.Stored() // those that need no target are done already
		}
		clear(a.entries)
		clear(a.out)
	}
}

// finish ends a flow that runs once.
func (a *attempt) finish(ctx context.Context) error {
	err := a.window.awaitEmpty(ctx)
	if finisher, ok := a.writer.(connector.Finisher); ok && err == nil {
		finisher.Finish(ctx)
	}
	return err
}

// admit decides what becomes of a message, and queues what is to be written.
func (a *attempt) admit(ctx context.Context, m *connector.Message, now time.Time) error {
	e := entry{msg: m, size: m.Size(), commits: true}
	skips, err := a.skips(ctx, m)
	switch {
	case err != nil:
		return &endError{targetEnd, err}
	case m.Kind == connector.Marker:
	case a.config.MaxAge > 0 && now.Sub(m.Time) > a.config.MaxAge && !m.Time.IsZero():
		e.outcome = TooOld
		a.sample(&e)
	case skips:
		e.outcome = Skipped
	default:
		a.sample(&e)
	}

	switch {
	case m.Kind != connector.Fresh:
		e.outcome = passed
	case e.outcome != "":
	case a.hooks.Map == nil:
		a.queue(e)
		return nil
	default:
		parts := a.hooks.Map(*m)
		if len(parts) > math.MaxUint16 {
			return fmt.Errorf("%w: the mapping function made %d messages of one, and the limit is %d", connector.ErrFatal, len(parts), math.MaxUint16)
		}
		e.outcome = Skipped
		for i := range parts {
			part := partOf(m, parts, i)
			a.queue(entry{msg: part, size: part.Size()})
			e.outcome = split
		}
	}
	a.entries = append(a.entries, e)
	return nil
}

func (a *attempt) skips(ctx context.Context, m *connector.Message) (bool, error) {
	if a.screener == nil || m.Kind == connector.Marker {
		return false, nil
	}
	return a.screener.Skips(ctx, m)
}

// partOf gives a mapping function's result what ties it to its source.
func partOf(m *connector.Message, parts []connector.Message, i int) *connector.Message {
	part := parts[i]
	part.Position, part.Time, part.Kind, part.Part, part.Parts = m.Position, m.Time, connector.Fresh, 0, 0
	if len(parts) > 1 {
		part.Part, part.Parts = uint16(i+1), uint16(len(parts))
	}
	part.RawHeader = m.RawHeader
	if !maps.EqualFunc(part.Header, m.Header, slices.Equal) { // the function's own take the place of the stored bytes
		part.RawHeader = nil
	}
	if part.ID == "" {
		part.ID = m.ID
	}
	if part.Version == 0 {
		part.Version = m.Version
	}
	return &part
}

// queue maps a message's subject, and gives it the ticket by which the target will answer for it.
func (a *attempt) queue(e entry) {
	e.msg.Subject = a.mapping.Apply(e.msg.Subject)
	e.msg.Ticket = a.window.next + uint64(len(a.entries))
	a.entries, a.out = append(a.entries, e), append(a.out, e.msg)
}

// write hands messages to the target, as fast as the rate limit lets it.
func (a *attempt) write(ctx context.Context, msgs []*connector.Message) error {
	for len(msgs) > 0 {
		n, err := a.pacer.take(ctx, msgs, a.health)
		if err != nil {
			return err
		}
		a.writer.Write(msgs[:n])
		msgs = msgs[n:]
	}
	return nil
}

// afterEnd returns a context that outlives parent by grace.
func afterEnd(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() { stop(); cancel() }
}
