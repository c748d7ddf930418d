// Package durable keeps a flow's checkpoint in its durable consumer on the source.
//
// The consumer's metadata holds the checkpoint. On a limits stream the consumer is not
// read, but moved to the floor, which is cheaper than saving and shows the flow's lag.
package durable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// A cluster stores metadata through its one meta leader, so the checkpoint is saved less often than the consumer is moved.
	checkpointInterval = 5 * time.Second
	// remakeInterval is how often a consumer that cannot be reset is made again at the floor.
	remakeInterval = 30 * time.Second

	// A queue's consumer lets a long link fill, has room for the schedules
	// that it never acknowledges, and leaves redelivery to the next start.
	queueAckLimit = 10_000_000
	queueAckWait  = time.Hour
)

// Durable is a flow's consumer, for one attempt. It is for one goroutine at a time.
type Durable struct {
	Stream jsapi.Stream
	// Source describes the stream.
	Source *js.StreamInfo
	Site   string
	Flow   *config.Flow
	// IsRead says that the flow reads through the consumer, and acknowledges what it has copied.
	IsRead bool

	// Consumer is as it was last loaded or written, and nil while there is none.
	Consumer        *js.ConsumerInfo
	saved           checkpoint.Checkpoint
	savedAt, madeAt time.Time
	movedTo         uint64
}

// spareName is a consumer that holds the checkpoint while the durable is being made again.
func (d *Durable) spareName() string { return Name(d.Flow) + "_SPARE" }

// CanReset reports whether the source's server can move a consumer.
func (d *Durable) CanReset() bool { return jsapi.Level(d.Source) >= jsapi.LevelBatches }

// HasFilter reports whether a consumer selects what the flow does.
func (d *Durable) HasFilter(c *js.ConsumerInfo) bool {
	return c.Config.FilterSubject == d.Flow.FilterSubject && len(c.Config.FilterSubjects) == 0
}

// Load finds the consumer, if there is one.
func (d *Durable) Load(ctx context.Context) (err error) {
	name := Name(d.Flow)
	d.Consumer, err = d.Stream.Consumer(ctx, name)
	mayHaveSpare := d.Source.Config.Retention == js.LimitsPolicy && d.Source.State.Consumers > 0
	if d.Consumer == nil && err == nil && mayHaveSpare {
		d.Consumer, err = d.Stream.Consumer(ctx, d.spareName())
	}
	switch {
	case err != nil:
		return fmt.Errorf("consumer %s: %w", name, err)
	case d.Consumer == nil:
		return nil
	case d.IsRead && !Readable(d.Consumer):
		return fmt.Errorf("consumer %s is not a pull consumer with explicit acks; give the flow another name, or delete it", name)
	}
	d.movedTo = AckedThrough(d.Consumer)
	return nil
}

// configure is base with what the flow needs of its consumer.
func (d *Durable) configure(base js.ConsumerConfig, c checkpoint.Checkpoint) js.ConsumerConfig {
	base.FilterSubject, base.FilterSubjects = d.Flow.FilterSubject, nil
	base.Metadata = maps.Clone(base.Metadata)
	if base.Metadata == nil {
		base.Metadata = map[string]string{}
	}
	base.Metadata[checkpoint.Key] = c.String()
	if d.IsRead {
		base.MaxAckPending, base.AckWait, base.MaxDeliver, base.BackOff = queueAckLimit, queueAckWait, -1, nil
	}
	return base
}

// fresh is a consumer that stands at the floor. Unless it is read, it has the shape that a node of the old tool expects.
func (d *Durable) fresh(name string, c checkpoint.Checkpoint) js.ConsumerConfig {
	cfg := js.ConsumerConfig{
		Name: name, Durable: name, AckPolicy: js.AckExplicitPolicy, MaxAckPending: 1,
		Description: description + d.Site,
	}
	if !d.IsRead && c.Floor > 0 {
		cfg.DeliverPolicy, cfg.OptStartSeq = js.DeliverByStartSequencePolicy, c.Floor+1
	}
	return d.configure(cfg, c)
}

// Create makes the consumer, and fails if another flow has just done so.
func (d *Durable) Create(ctx context.Context, c checkpoint.Checkpoint) error {
	consumer, err := d.Stream.CreateConsumer(ctx, d.fresh(Name(d.Flow), c))
	if err != nil {
		return fmt.Errorf("making consumer %s: %w", Name(d.Flow), err)
	}
	d.Consumer, d.saved, d.movedTo = consumer, c, c.Floor
	d.savedAt, d.madeAt = time.Now(), time.Now()
	return nil
}

// remake moves a consumer that cannot be reset.
func (d *Durable) remake(ctx context.Context, c checkpoint.Checkpoint) error {
	if d.Consumer.Name != d.spareName() {
		spare := d.fresh(d.spareName(), c)
		spare.InactiveThreshold = 30 * 24 * time.Hour
		_, err := d.Stream.PutConsumer(ctx, spare)
		if err != nil && !jsapi.Is(err, jsapi.TooManyConsumers) {
			return errors.Join(err, d.Stream.DeleteConsumer(ctx, spare.Name)) // a leftover may be in the way
		}
		if err := d.Stream.DeleteConsumer(ctx, d.Consumer.Name); err != nil {
			return err
		}
	}
	if err := d.Create(ctx, c); err != nil {
		return err
	}
	return d.Stream.DeleteConsumer(ctx, d.spareName())
}

// Save brings the consumer up to date: its place and, if that is due or all is asked for, its checkpoint and settings.
func (d *Durable) Save(ctx context.Context, c checkpoint.Checkpoint, all bool) error {
	if err := d.save(ctx, c, all || d.savedAt.IsZero()); err != nil {
		return fmt.Errorf("saving the position in consumer %s: %w", Name(d.Flow), err)
	}
	return nil
}

func (d *Durable) save(ctx context.Context, c checkpoint.Checkpoint, all bool) error {
	if d.IsRead {
		return d.write(ctx, c, all)
	}
	if d.Consumer.Name == d.spareName() {
		return d.remake(ctx, c)
	}
	// A crash between the two steps must not leave the consumer ahead of what
	// the checkpoint can account for: so it goes back first, and forward last.
	if c.Floor < d.movedTo {
		if err := d.move(ctx, c); err != nil {
			return err
		}
	}
	if err := d.write(ctx, c, all || !d.CanReset()); err != nil {
		return err
	}
	if c.Floor != d.movedTo && (all || d.CanReset() || time.Since(d.madeAt) > remakeInterval) {
		return d.move(ctx, c)
	}
	return nil
}

func (d *Durable) write(ctx context.Context, c checkpoint.Checkpoint, now bool) error {
	if c == d.saved || !now && time.Since(d.savedAt) < checkpointInterval {
		return nil
	}
	cfg := d.configure(d.Consumer.Config, c)
	if d.Source.Config.Retention == js.WorkQueuePolicy {
		cfg.FilterSubject = d.Consumer.Config.FilterSubject // see [Durable.Refilter]
	}
	// A takeover mostly finds the consumer as it should be, and a write costs the server a file.
	if !d.savedAt.IsZero() || !reflect.DeepEqual(cfg, d.Consumer.Config) {
		if err := d.Stream.UpdateConsumer(ctx, cfg); err != nil {
			return err
		}
		updated := *d.Consumer
		updated.Config = cfg
		d.Consumer = &updated
	}
	d.saved, d.savedAt = c, time.Now()
	return nil
}

func (d *Durable) move(ctx context.Context, c checkpoint.Checkpoint) error {
	if !d.CanReset() {
		return d.remake(ctx, c)
	}
	_, err := d.Stream.ResetConsumer(ctx, d.Consumer.Name, c.Floor+1)
	switch {
	case jsapi.Is(err, jsapi.InvalidReset): // below the consumer's start, or that is "new"
		return d.remake(ctx, c)
	case err == nil:
		d.movedTo = c.Floor
	}
	return err
}

// StartReading makes a consumer that was only moved fit to be read.
func (d *Durable) StartReading(ctx context.Context, c checkpoint.Checkpoint) error {
	d.IsRead, d.saved = true, checkpoint.Checkpoint{}
	return d.Save(ctx, c, true)
}

// Refilter changes the filter of a work queue's consumer by making it again. In place, the server
// would delete messages that match now and lie below the ack floor, though they were never copied.
func (d *Durable) Refilter(ctx context.Context, c checkpoint.Checkpoint) error {
	if err := d.Stream.DeleteConsumer(ctx, d.Consumer.Name); err != nil {
		return err
	}
	return d.Create(ctx, c)
}

// Compare looks at the consumer as it is now, and reports whether another process has saved a higher floor in it.
// If one has saved a lower floor, as one may that was frozen, the next Save writes everything again.
func (d *Durable) Compare(now *js.ConsumerInfo) (overtaken bool) {
	theirs, _ := Parse(now)
	if theirs.Source != d.saved.Source || d.IsRead {
		return false
	}
	if theirs.Floor < d.saved.Floor {
		d.Consumer, d.movedTo = now, AckedThrough(now)
		d.saved, d.savedAt = checkpoint.Checkpoint{}, time.Time{}
		return false
	}
	return theirs.Floor > d.saved.Floor
}
