package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	nothingKept   = "has interest retention and no consumer, so it discards every copy"
	makeConsumers = "make its consumers first, as sr cutover does"
	listConsumers = "$JS.API.CONSUMER.LIST."
)

// errUnlisted is for an interest stream whose consumers the user may not list.
func errUnlisted(stream string, denial error) error {
	return fmt.Errorf("stream %s has interest retention, so it would discard unseen the copies that no consumer wants; let the user publish to %s%[1]s: %[3]w",
		stream, listConsumers, denial)
}

// interest holds a flow at a message that an interest stream would confirm and discard.
//
// Each message waits for a list of the consumers that was asked for after it was read.
// The list is renewed until the message is confirmed, so a consumer that goes away takes
// with it only what was stored for it, and what was sent before the next list.
type interest struct {
	api jsapi.Stream
	// sourceID is "" unless the source is a stream. cover matches the subject of every copy.
	sourceID, cover string
	// transforms says that filters cannot be matched, so that any filter has to do.
	transforms bool
	// once makes a hold final.
	once bool
	// filters are those of the consumers.
	filters atomic.Pointer[[]string]

	mu      sync.Mutex
	waiting []*connector.Message
	wake    wake.Signal
}

func newInterest(e *ends) *interest {
	i := &interest{
		api: e.api, cover: e.cover(), transforms: e.stream.Info.Config.SubjectTransform != nil,
		once: e.env.Once, wake: wake.New(),
	}
	if e.source != nil {
		i.sourceID = e.source.Stream().ID
	}
	return i
}

func (i *interest) queue(msgs []*connector.Message) {
	i.mu.Lock()
	i.waiting = append(i.waiting, msgs...)
	i.mu.Unlock()
	i.wake.Raise()
}

// run passes what is queued on to the driver after each fresh list, and lists again while the driver is busy.
func (i *interest) run(ctx context.Context, to *driver.Driver) error {
	const (
		leastRest   = 5 * time.Millisecond
		relistAfter = 100 * time.Millisecond
	)
	for {
		var relist <-chan time.Time
		if to.Busy() {
			relist = time.After(relistAfter)
		}
		select {
		case <-i.wake:
		case <-relist:
		case <-ctx.Done():
			return ctx.Err()
		}
		i.mu.Lock()
		msgs := i.waiting
		i.waiting = nil
		i.mu.Unlock()
		if len(msgs) == 0 && !to.Busy() {
			continue
		}
		asked := time.Now()
		filters, err := i.list(ctx)
		if err != nil {
			return fmt.Errorf("listing the consumers of stream %s: %w", i.api.Name, err)
		}
		// Messages that are past the gate are stopped only by the end of the attempt.
		if before := i.filters.Swap(&filters); before != nil && to.Busy() {
			if filter := i.firstGone(*before, filters); filter != "" {
				return fmt.Errorf("stream %s has interest retention, and its consumer for %s has gone", i.api.Name, filter)
			}
		}
		to.Queue(msgs)
		if err := backoff.Sleep(ctx, leastRest+time.Since(asked)/4); err != nil {
			return err
		}
	}
}

// firstGone gives a filter of before that may match a copy and that none of now covers, or "".
func (i *interest) firstGone(before, now []string) string {
	if slices.Equal(before, now) {
		return ""
	}
	for _, old := range before {
		covers := func(filter string) bool { return subjects.Covers(filter, old) }
		if subjects.Overlap(old, i.cover) && !slices.ContainsFunc(now, covers) {
			return old
		}
	}
	return ""
}

// list gives the filters of the consumers that keep a copy, sorted.
func (i *interest) list(ctx context.Context) (filters []string, err error) {
	consumers, err := i.api.Consumers(ctx)
	if errors.Is(err, natsconn.ErrDenied) {
		return nil, errUnlisted(i.api.Name, err)
	}
	for _, consumer := range consumers {
		if !streamread.IsTemporary(consumer) && !i.mayBeBackFlow(consumer) {
			filters = append(filters, jsapi.Filters(consumer)...)
		}
	}
	if len(filters) == 0 {
		return nil, err
	}
	if i.transforms {
		return []string{">"}, nil
	}
	slices.Sort(filters)
	return slices.Compact(filters), nil // an incomplete list holds the flow at worst
}

// mayBeBackFlow reports whether a consumer feeds the flow's source, and so would skip every copy and acknowledge it.
func (i *interest) mayBeBackFlow(consumer *js.ConsumerInfo) bool {
	// A new flow makes its consumer before it names its target. It never names one that is not a stream, so the doubt has to end.
	const timeToNameTarget = 10 * time.Second
	saved := durable.Position(consumer)
	isStarting := saved.Guessed && consumer.TimeStamp.Sub(consumer.Created) < timeToNameTarget
	return i.sourceID != "" && (saved.Confirmed.Target == i.sourceID || isStarting)
}

func (i *interest) Stops(m *connector.Message) bool {
	return !plan.Listens(*i.filters.Load(), m.Subject)
}

func (i *interest) Clear(_ context.Context, m *connector.Message) (skip bool, err error) {
	err = fmt.Errorf("stream %s has interest retention and no consumer for %s, so it would discard the copy; make one, or narrow filter_subject", i.api.Name, m.Subject)
	if i.once {
		err = fmt.Errorf("%w: %w", connector.ErrFatal, err)
	}
	return false, err
}

// keepsNothing reports whether the target, as it is or would be created, confirms each copy and drops it.
func (e *ends) keepsNothing() bool {
	info := e.stream.Info
	if info == nil {
		return e.env.Flow.TargetRetention == "interest"
	}
	return info.Config.Retention == js.InterestPolicy && info.State.Consumers == 0
}
