package consumers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// State is what a snapshot tells of a source's consumer, and its info does not.
type State struct {
	// Delivered is the stream sequence of its last delivery.
	Delivered uint64
	// Pending are the stream sequences that it has been given and has not acknowledged.
	Pending []uint64
}

// Finish is the last [Follower.Sync] of a planned promotion. It takes as long as it needs, and trusts nothing that it remembers.
//
// It also acknowledges what a consumer has acknowledged out of order, and puts what it has not first in line.
// states tells which messages those are, by the consumer's name. It is called only if some consumer needs it, and may be nil.
// A consumer that it says nothing about stays at its ack floor, with a warning.
func (f *Follower) Finish(ctx context.Context, source, target *js.StreamInfo, states func(context.Context) (map[string]State, error)) (warnings []string, err error) {
	p := f.placer(target, time.Time{})
	var originals []*jsapi.WholeConsumer
	for range 2 { // one consumer of a work queue may have to give up a filter before another can have it
		f.audited = time.Time{}
		if originals, err = f.sync(ctx, source, p); err == nil {
			break
		}
	}
	// A work queue's finished jobs are removed from its replica, and so are not sent again.
	if err != nil || target.Config.Retention == js.WorkQueuePolicy {
		return f.warnings(), err
	}
	originals = slices.DeleteFunc(originals, func(c *jsapi.WholeConsumer) bool { return !mayHaveHoles(&c.ConsumerInfo) })
	var known map[string]State
	if len(originals) > 0 && states != nil {
		if known, err = states(ctx); err != nil {
			return f.warnings(), fmt.Errorf("source: reading the consumers' states: %w", err)
		}
	}
	err = forEach(originals, func(original *jsapi.WholeConsumer) error {
		filled, err := p.fillHoles(ctx, &original.ConsumerInfo, known[original.Name])
		if !filled && err == nil {
			f.warn(original.Name, fmt.Sprintf("%d messages are not acknowledged; it goes on at the oldest, and may repeat later ones that are", original.NumAckPending))
		}
		return err
	})
	return f.warnings(), err
}

func (f *Follower) warn(name, warning string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.known[name]
	r.warnings = append(r.warnings, warning)
	f.known[name] = r
}

// mayHaveHoles reports whether a consumer may have acknowledged a message above its ack floor.
func mayHaveHoles(c *js.ConsumerInfo) bool {
	deliveries := c.Delivered.Consumer - c.AckFloor.Consumer
	sequences := c.Delivered.Stream - durable.AckedThrough(c)
	return c.Config.AckPolicy == js.AckExplicitPolicy && c.NumAckPending > 0 && min(deliveries, sequences) > uint64(c.NumAckPending)
}

// fillHoles takes a consumer from its ack floor to its original's state. It reports whether it could.
func (p *Placer) fillHoles(ctx context.Context, original *js.ConsumerInfo, state State) (bool, error) {
	// A cluster's snapshot has no pending list, and an older snapshot has another.
	isCurrent := state.Delivered == original.Delivered.Stream && len(state.Pending) == original.NumAckPending
	// Each pending message is delivered here once, which must leave it a delivery for the application.
	canSpare := original.Config.MaxDeliver != 1
	hasRoom := original.Config.MaxAckPending <= 0 || len(state.Pending) < original.Config.MaxAckPending
	if !isCurrent || !canSpare || !hasRoom || !readable(&original.Config) || state.Delivered > p.Info.State.LastSeq {
		return false, nil
	}
	c, err := p.existing(ctx, original.Name)
	if err != nil {
		return false, err
	}
	floor := Goal{Settings: SettingsOf(c), Done: durable.AckedThrough(original)}
	spared := map[uint64]bool{}
	for _, seq := range state.Pending {
		spared[seq] = true
	}
	readErr := p.read(ctx, &c.ConsumerInfo, state.Delivered, spared)
	if c, err = p.existing(ctx, original.Name); err != nil {
		return false, err
	}
	if errors.Is(readErr, errOvertaken) {
		back, err := p.Plan(ctx, floor, c)
		if err == nil {
			_, err = p.Apply(ctx, back)
		}
		return false, err
	}
	if readErr != nil {
		return false, readErr
	}

	var naks []string
	for _, seq := range slices.Sorted(slices.Values(state.Pending)) {
		naks = append(naks, p.ackSubject(&c.ConsumerInfo, seq))
	}
	if err := p.mayWrite(ctx); err != nil {
		return false, err
	}
	return true, p.answer(ctx, naks, nak)
}

func (p *Placer) existing(ctx context.Context, name string) (*jsapi.WholeConsumer, error) {
	c, err := p.Stream.WholeConsumer(ctx, name)
	if c == nil && err == nil {
		err = errors.New("it has gone from the target")
	}
	return c, err
}
