package jetstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

const (
	nothingKept   = "has interest retention and no consumer, so it discards every copy"
	makeConsumers = "make its consumers first, as sr cutover does"
)

// interest holds a flow at a message that an interest stream would confirm and discard.
//
// Each message waits for a list of the consumers that was asked for after it was read.
// So a consumer that goes away takes with it only what was stored for it.
type interest struct {
	api jsapi.Stream
	log *slog.Logger
	// byCount says that filters cannot be matched, so that any consumer has to do.
	byCount bool
	// once makes a hold final.
	once bool
	// filters are those of the consumers.
	filters atomic.Pointer[[]string]

	mu      sync.Mutex
	waiting []*connector.Message
	wake    wake.Signal
}

func newInterest(api jsapi.Stream, info *js.StreamInfo, once bool, log *slog.Logger) *interest {
	return &interest{api: api, log: log, byCount: info.Config.SubjectTransform != nil, once: once, wake: wake.New()}
}

func (i *interest) queue(msgs []*connector.Message) {
	i.mu.Lock()
	i.waiting = append(i.waiting, msgs...)
	i.mu.Unlock()
	i.wake.Raise()
}

// run passes what is queued on, after each fresh list.
func (i *interest) run(ctx context.Context, pass func([]*connector.Message)) error {
	const leastRest = 5 * time.Millisecond
	for {
		select {
		case <-i.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		i.mu.Lock()
		msgs := i.waiting
		i.waiting = nil
		i.mu.Unlock()
		if len(msgs) == 0 {
			continue
		}
		asked := time.Now()
		filters, err := i.list(ctx)
		if err != nil {
			return fmt.Errorf("listing the consumers of stream %s: %w", i.api.Name, err)
		}
		i.filters.Store(&filters)
		pass(msgs)
		if err := backoff.Sleep(ctx, leastRest+time.Since(asked)/4); err != nil {
			return err
		}
	}
}

func (i *interest) list(ctx context.Context) (filters []string, err error) {
	if i.byCount {
		info, err := i.api.Info(ctx)
		if err != nil || info.State.Consumers == 0 {
			return nil, err
		}
		return []string{">"}, nil
	}
	consumers, err := i.api.Consumers(ctx)
	if errors.Is(err, natsconn.ErrDenied) {
		i.log.Warn("the target's consumers cannot be listed, so any consumer is taken to want every copy", "reason", err)
		i.byCount = true
		return i.list(ctx)
	}
	for _, consumer := range consumers {
		if !streamread.IsTemporary(consumer) {
			filters = append(filters, jsapi.Filters(consumer)...)
		}
	}
	if errors.Is(err, jsapi.ErrIncomplete) && len(filters) > 0 {
		err = nil
	}
	return filters, err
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
