package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// The bookmark is metadata, which a cluster stores through its one meta
	// leader, so it is saved less often than the durable is moved.
	bookmarkInterval = 5 * time.Second
	// remakeInterval is how often a durable that cannot be reset is made again at the floor.
	remakeInterval = 30 * time.Second

	// A queue's durable lets a long link fill, and leaves redelivery to the next start.
	queueAckLimit = 100_000
	queueAckWait  = time.Hour
)

// spareName is a consumer that holds the bookmark while the durable is being made again.
func (r *reader) spareName() string { return DurableName(&r.env.Flow) + "_SPARE" }

func (r *reader) loadDurable(ctx context.Context) (err error) {
	limits := r.info.Config.Retention == js.LimitsPolicy
	if r.opts.Transient && !r.keepsDurable || r.env.Flow.Ephemeral && limits {
		return nil
	}
	name := DurableName(&r.env.Flow)
	if r.durable, err = r.stream.Consumer(ctx, name); r.durable == nil && err == nil && limits && r.info.State.Consumers > 0 {
		r.durable, err = r.stream.Consumer(ctx, r.spareName())
	}
	switch {
	case err != nil:
		return fmt.Errorf("consumer %s: %w", name, err)
	case r.durable != nil && r.how == byDurable && !readable(r.durable):
		return fmt.Errorf("consumer %s is not a pull consumer with explicit acks; give the flow another name, or delete it", name)
	}
	return nil
}

// durableConfig is base with what the flow needs of its durable.
func (r *reader) durableConfig(base js.ConsumerConfig, mark bookmark) js.ConsumerConfig {
	base.FilterSubject, base.FilterSubjects = r.env.Flow.FilterSubject, nil
	base.Metadata = maps.Clone(base.Metadata)
	if base.Metadata == nil {
		base.Metadata = map[string]string{}
	}
	base.Metadata[bookmarkKey] = mark.String()
	if r.how == byDurable {
		base.MaxAckPending, base.AckWait, base.MaxDeliver, base.BackOff = queueAckLimit, queueAckWait, -1, nil
	}
	return base
}

// newDurable is a durable that stands at the floor. On a limits stream it is
// never read from, and has the shape that a node of the old tool expects.
func (r *reader) newDurable(name string, mark bookmark) js.ConsumerConfig {
	cfg := js.ConsumerConfig{
		Name: name, Durable: name, AckPolicy: js.AckExplicitPolicy, MaxAckPending: 1,
		Description: "position of Stream Replicator " + r.env.Site,
	}
	if r.how != byDurable && mark.Floor > 0 {
		cfg.DeliverPolicy, cfg.OptStartSeq = js.DeliverByStartSequencePolicy, mark.Floor+1
	}
	return r.durableConfig(cfg, mark)
}

func (r *reader) createDurable(ctx context.Context) error {
	name, mark := DurableName(&r.env.Flow), r.bookmark()
	durable, err := r.stream.PutConsumer(ctx, r.newDurable(name, mark))
	if err != nil {
		return fmt.Errorf("making consumer %s: %w", name, err)
	}
	r.durable, r.saved, r.savedAt, r.madeAt, r.movedTo = durable, mark, time.Now(), time.Now(), mark.Floor
	return nil
}

// remakeDurable moves the durable of a limits stream where it cannot be reset.
func (r *reader) remakeDurable(ctx context.Context) error {
	if r.durable.Name != r.spareName() {
		spare := r.newDurable(r.spareName(), r.bookmark())
		spare.InactiveThreshold = 30 * 24 * time.Hour
		_, err := r.stream.PutConsumer(ctx, spare)
		if err != nil && !jsapi.Is(err, jsapi.TooManyConsumers) {
			return errors.Join(err, r.stream.DeleteConsumer(ctx, spare.Name)) // a leftover may be in the way
		}
		if err := r.stream.DeleteConsumer(ctx, r.durable.Name); err != nil {
			return err
		}
	}
	if err := r.createDurable(ctx); err != nil {
		return err
	}
	return r.stream.DeleteConsumer(ctx, r.spareName())
}

// save brings the durable up to date: its place, and if that is due or
// everything is asked for, its bookmark and settings.
func (r *reader) save(ctx context.Context, everything bool) error {
	if !r.keepsDurable {
		return r.showReach(ctx)
	}
	r.mu.Lock()
	mark, urgent := r.mark, r.urgent
	r.urgent = false
	r.mu.Unlock()

	err := r.saveMark(ctx, mark, everything || urgent)
	if err != nil {
		r.mu.Lock()
		r.urgent = r.urgent || urgent
		r.mu.Unlock()
		return fmt.Errorf("saving the position in consumer %s: %w", DurableName(&r.env.Flow), err)
	}
	return nil
}

func (r *reader) saveMark(ctx context.Context, mark bookmark, everything bool) error {
	if r.how == byDurable {
		return r.writeBookmark(ctx, mark, everything)
	}
	if r.durable.Name == r.spareName() {
		return r.remakeDurable(ctx)
	}
	if r.savedAt.IsZero() {
		r.movedTo = ackedThrough(r.durable)
	}
	// A crash between the two steps must not leave the durable ahead of what
	// the bookmark can account for: so it goes back first, and forward last.
	if mark.Floor < r.movedTo {
		if err := r.moveDurable(ctx, mark.Floor, true); err != nil {
			return err
		}
	}
	canReset := jsapi.Level(r.info) >= jsapi.LevelBatches
	if err := r.writeBookmark(ctx, mark, everything || !canReset); err != nil {
		return err
	}
	return r.moveDurable(ctx, mark.Floor, everything || canReset || time.Since(r.madeAt) > remakeInterval)
}

func (r *reader) writeBookmark(ctx context.Context, mark bookmark, now bool) error {
	if mark == r.saved || !now && time.Since(r.savedAt) < bookmarkInterval {
		return nil
	}
	cfg := r.durableConfig(r.durable.Config, mark)
	if r.info.Config.Retention == js.WorkQueuePolicy {
		cfg.FilterSubject = r.durable.Config.FilterSubject // see refilterQueue
	}
	// A takeover mostly finds the durable as it should be, and a write costs the server a file.
	if !r.savedAt.IsZero() || !reflect.DeepEqual(cfg, r.durable.Config) {
		durable, err := r.stream.UpdateConsumer(ctx, cfg)
		if err != nil {
			return err
		}
		r.durable = durable
	}
	r.saved, r.savedAt = mark, time.Now()
	return nil
}

func (r *reader) moveDurable(ctx context.Context, floor uint64, now bool) error {
	if floor == r.movedTo || !now {
		return nil
	}
	if jsapi.Level(r.info) >= jsapi.LevelBatches {
		// It is refused below the consumer's start, and if that is "new".
		if _, err := r.stream.ResetConsumer(ctx, r.durable.Name, floor+1); !jsapi.Is(err, jsapi.InvalidReset) {
			if err == nil {
				r.movedTo = floor
			}
			return err
		}
	}
	return r.remakeDurable(ctx)
}

// hasFilter reports whether a durable selects what the flow does.
func (r *reader) hasFilter(durable *js.ConsumerInfo) bool {
	return durable.Config.FilterSubject == r.env.Flow.FilterSubject && len(durable.Config.FilterSubjects) == 0
}
