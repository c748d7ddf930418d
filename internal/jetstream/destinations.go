package jetstream

import (
	"context"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
)

var _ connector.Snapshotter = (*reader)(nil)

// WritesTo implements [connector.Snapshotter]. If a destination is new, the flow reads
// again what the stream holds, though never from before its first start.
func (r *reader) WritesTo(ctx context.Context, destinations map[string]string) error {
	changed, err := r.noteDestinations(destinations)
	if !changed {
		return err
	}
	return r.Save(ctx)
}

// noteDestinations changes the record and the floor together, so that no save has one without the other.
// Once reading has begun the floor cannot go back, so that is left to the next attempt.
func (r *reader) noteDestinations(destinations map[string]string) (changed bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, info := &r.position, r.stream.Info
	next, replaced := c.Destinations.With(destinations)
	switch {
	case next == c.Destinations || r.env.DryRun:
		return false, nil
	case replaced == "":
	case info.Config.Retention != js.LimitsPolicy:
		r.env.Logger.Warn("the target was recreated or replaced; the source is a queue, so the target gets only later messages", "destination", replaced)
	case r.settled:
		return false, connector.ErrReopen
	default:
		r.env.Logger.Warn("the target was recreated or replaced, so the source is read again", "destination", replaced)
		c.GoBack(min(c.Floor, max(c.First, info.State.FirstSeq)-1), newEpoch())
		r.trusted = min(r.trusted, c.Floor)
		r.opts.Observer.Rewound()
	}
	c.Destinations = next
	return true, nil
}
