package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// admission is what becomes of the next waiting message.
type admission int

const (
	admitted admission = iota
	// dropped is a message that has its fate already.
	dropped
	// afterSome waits for the bare copy or the fillers before it, and afterAll for the batch to end.
	afterSome
	afterAll
)

// admit gives the machine as many waiting messages as need not wait for those before them.
func (d *Driver) admit(ctx context.Context) error {
	for len(d.waiting) > 0 {
		d.items = d.items[:0]
		verdict, err := admitted, error(nil)
		for len(d.waiting) > 0 && verdict < afterSome && err == nil {
			verdict, err = d.consider(ctx, d.waiting[0])
			if verdict < afterSome && err == nil {
				d.waiting[0] = nil
				d.waiting = d.waiting[1:]
			}
		}
		if err != nil {
			return err
		}
		if err := d.step(ctx, ingest.Queued{Items: d.items, Last: verdict == afterAll}); err != nil {
			return err
		}
		if !d.machine.Empty() {
			break
		}
	}
	return nil
}

func (d *Driver) isClear() bool { return len(d.pending) == 0 && d.machine.Empty() }

// consider adds m to the pending messages, if it may go now.
func (d *Driver) consider(ctx context.Context, m *connector.Message) (admission, error) {
	if d.bare != nil {
		return afterSome, nil
	}
	if d.replica != nil && !d.fillGap(m) {
		return afterSome, nil
	}
	if m.Kind == connector.Marker {
		return dropped, nil
	}
	if d.fence != nil && d.fence.hasPart(m) {
		d.cfg.Results.Stored(m)
		return dropped, nil
	}
	for _, gate := range d.cfg.Gates {
		if !gate.Stops(m) {
			continue
		}
		if !d.isClear() {
			return afterAll, nil
		}
		skip, err := gate.Clear(ctx, m)
		if err != nil {
			return dropped, d.setAside(ctx, m, err)
		}
		if skip {
			d.cfg.Results.Skipped(m)
			return dropped, nil
		}
	}

	item, err := d.copies.describe(m)
	switch {
	case err != nil && !d.isClear():
		return afterAll, nil
	case err != nil:
		return dropped, d.setAside(ctx, m, &Refusal{err})
	}
	if d.fence != nil {
		if err := d.fence.announce(ctx, m, item.Bare); err != nil {
			return dropped, err
		}
	}
	if item.Bare {
		d.bare = m
	}
	if d.replica != nil {
		if item.Seq != d.replica.Last+1 {
			return dropped, fmt.Errorf("it came after sequence %d", d.replica.Last)
		}
		d.replica.Last++
		item.Chained = needsChain(m)
	}
	item.Solo = d.cfg.Solo != nil && d.cfg.Solo(m)
	d.items, d.pending = append(d.items, item), append(d.pending, m)
	return admitted, nil
}

// setAside gives nil if cause is the message's own fault, and the flow goes on without it.
func (d *Driver) setAside(ctx context.Context, m *connector.Message, cause error) error {
	if _, refused := errors.AsType[*Refusal](cause); refused && d.cfg.Results.Refused(ctx, m, cause) {
		return nil
	}
	return cause
}

// refused deals with the target's refusal of the oldest pending message. The rest wait to be admitted again.
func (d *Driver) refused(ctx context.Context, cause error) error {
	m, again := d.pending[0], d.pending
	mayFitWithLess := jsapi.Is(cause, jsapi.MessageTooLarge) && d.copies.lowerLimit(m, m == d.bare)
	if !mayFitWithLess {
		if err := d.setAside(ctx, m, &Refusal{cause}); err != nil {
			return err
		}
		again = again[1:]
	}
	d.waiting, d.pending, d.bare = slices.Concat(again, d.waiting), nil, nil
	return nil
}
