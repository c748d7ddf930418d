// Package lanes makes a [connector.Writer] of a protocol that can send a batch.
//
// Messages of one key are sent in order, and never in two requests at once.
// Different keys go in parallel. A message that names a parent is sent only
// after the earlier messages of that key are stored or set aside. A key that
// fails waits for its retry time while the others go on. Nothing passes a
// barrier, and it passes nothing.
//
// A restart goes back to the confirmed prefix, so a target may see a key's
// messages again: from an earlier one, in order, up to the newest.
package lanes

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

// Sender makes one request at a time. Each worker has its own, and so it needs no lock.
type Sender interface {
	// Send tries the items, in order, and answers each. It returns soon after
	// ctx ends, and keeps no item.
	Send(ctx context.Context, items []*Item)
}

// Config is what a connector tells its lanes.
type Config struct {
	// Settings are validated.
	Settings Settings
	Keys     *Keys
	// Batch bounds a request. The zero value is one message.
	Batch Batch
	// Ease makes the writer send less when the response time passes twice its baseline.
	Ease    bool
	Metrics *Metrics
	// NewSender is called once by each worker, when it has its first batch.
	NewSender func() Sender
	// Prepare, if set, sees each item once, in source order. An error refuses it unsent.
	Prepare func(*Item) error
}

var (
	_ connector.Writer = (*Writer)(nil)
	_ connector.Sizer  = (*Writer)(nil)
)

// Writer is one attempt at writing. It is a [connector.Writer].
type Writer struct {
	Config
	results  connector.Results
	policy   backoff.Policy
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	attempts attempts

	mu sync.Mutex
	// changed wakes a worker, which wakes the next if there is more to do.
	changed  sync.Cond
	queue    *queue
	batches  uint64
	inFlight int
	closing  bool
	// waiting holds the lanes that wait for their retry time.
	waiting map[*lane]*time.Timer
	pace    pace
	linger  linger
}

// Start starts the workers, which run until Close.
func Start(cfg Config, results connector.Results) *Writer {
	concurrency := cfg.Settings.Concurrency
	ctx, cancel := context.WithCancel(context.Background())
	w := &Writer{
		Config:  cfg,
		results: results,
		policy:  backoff.Policy{Initial: cfg.Settings.Retry.Initial, Max: cfg.Settings.Retry.Max},
		cancel:  cancel,
		queue:   newQueue(cfg.Batch.Messages, int(cfg.Batch.Bytes), concurrency == 1),
		waiting: map[*lane]*time.Timer{},
	}
	w.changed.L = &w.mu
	w.attempts.limit = cfg.Settings.Retry.Attempts
	w.pace, w.linger = newPace(&w.Config, w.policy, w.after), linger{batch: cfg.Batch, after: w.after}
	for range concurrency {
		w.workers.Go(func() { w.work(ctx) })
	}
	return w
}

// Costs implements [connector.Sizer]. A message may need an item, a lane of its own and
// that lane's retry timer, with the garbage that they let gather.
func (w *Writer) Costs() connector.Costs { return connector.Costs{Overhead: 1024} }

// Write implements [connector.Writer].
func (w *Writer) Write(msgs []*connector.Message) {
	items, bytes := make([]Item, len(msgs)), 0
	for i, m := range msgs {
		item := &items[i]
		item.Message = m
		bytes += weight(m)
		err := w.Keys.Identify(item)
		if err == nil && w.Prepare != nil {
			err = w.Prepare(item)
		}
		if err != nil {
			item.unfit, item.cause = true, err
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.linger.gather(len(items), bytes, !w.queue.hasWork())
	for i := range items {
		w.queue.add(&items[i])
	}
	w.changed.Signal()
}

// after runs change under the lock once d has passed, and wakes a worker.
func (w *Writer) after(d time.Duration, change func()) *time.Timer {
	return time.AfterFunc(d, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.closing {
			change()
			w.changed.Signal()
		}
	})
}

// Close waits for the requests in flight, and sends the older messages that
// they overtook. What it has not begun is left to the next attempt. When ctx
// ends, it abandons the requests.
func (w *Writer) Close(ctx context.Context) error {
	w.mu.Lock()
	w.closing = true
	w.queue.finish()
	w.changed.Broadcast()
	w.mu.Unlock()

	defer w.cancel()
	defer context.AfterFunc(ctx, w.cancel)()
	w.workers.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, timer := range w.waiting {
		timer.Stop()
	}
	w.pace.stop()
	w.linger.stop()
	w.Metrics.waitingKeys.Set(0)
	return nil
}

func (w *Writer) work(ctx context.Context) {
	var (
		sender Sender
		b      batch
		fit    []*Item
		stored []*connector.Message
	)
	for {
		probe, ok := w.take(ctx, &b)
		if !ok {
			return
		}
		if sender == nil {
			sender = w.NewSender()
		}
		for _, item := range b.items {
			item.verdict = untried
			if item.unfit {
				item.verdict = refused
			} else {
				fit = append(fit, item)
			}
		}
		out := outcome{probe: probe}
		if len(fit) > 0 {
			out.took = w.send(ctx, sender, fit)
			w.attempts.judge(b.number, fit)
		}
		stored = w.report(ctx, b.items, stored, &out)
		rest, retryIn := w.settle(&b, out)
		if timer, ok := w.results.(connector.RetryTimer); ok && retryIn > 0 {
			timer.RetryIn(retryIn)
		}

		fit, stored = emptied(fit), emptied(stored)
		b = batch{items: emptied(b.items), lanes: emptied(b.lanes)}
		if rest > 0 {
			_ = backoff.Sleep(ctx, rest)
			w.mu.Lock()
			w.inFlight--
			w.mu.Unlock()
		}
	}
}

// emptied returns s for use again, holding on to nothing.
func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// take waits for work and fills b. A probe is the one batch that follows a pause.
func (w *Writer) take(ctx context.Context, b *batch) (probe, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ctx.Err() != nil || !w.maySend() {
		if w.closing && w.inFlight == 0 {
			w.changed.Broadcast()
			return false, false
		}
		w.changed.Wait()
	}
	w.queue.take(b)
	w.batches++
	b.number = w.batches
	w.inFlight++
	if w.maySend() {
		w.changed.Signal()
	}
	return w.pace.probing(), true
}

func (w *Writer) maySend() bool {
	return w.queue.hasWork() && w.pace.allows(w.inFlight) && (!w.linger.holds() || w.closing)
}

func (w *Writer) send(ctx context.Context, sender Sender, items []*Item) time.Duration {
	w.Metrics.inFlight.Inc()
	defer w.Metrics.inFlight.Dec()
	began := time.Now()
	sender.Send(ctx, items)
	took := time.Since(began)
	w.Metrics.responseTime.Observe(took.Seconds())
	return took
}

// report passes the answers on, and marks the items that are done. It uses and returns the scratch space msgs.
func (w *Writer) report(ctx context.Context, items []*Item, msgs []*connector.Message, out *outcome) []*connector.Message {
	for _, item := range items {
		switch {
		case item.verdict == stored:
			msgs = append(msgs, item.Message)
			item.done, out.stored, out.untimed = true, true, item.Untimed
		case ctx.Err() != nil || item.verdict == untried:
			// An abandoned request says nothing of the target.
		case item.verdict == refused:
			item.done = w.results.Refused(ctx, item.Message, item.cause)
		case errors.Is(item.cause, connector.ErrFatal):
			w.results.Failed(item.cause)
		case item.verdict == paused:
			out.paused, out.pauseFor = true, max(out.pauseFor, item.wait)
			w.results.Retrying(item.Message, item.cause)
		default:
			out.retried = true
			w.results.Retrying(item.Message, item.cause)
		}
		if !item.unfit {
			item.cause = nil // a whole window of messages may be waiting
		}
	}
	if len(msgs) > 0 {
		w.results.Stored(msgs...)
	}
	return msgs
}

// settle hands b's lanes back. If it returns a rest, the worker keeps its place
// among those in flight for that long, and then releases it.
// retryIn is how long the last of b's failed items waits.
func (w *Writer) settle(b *batch, out outcome) (rest, retryIn time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range b.lanes {
		if w.queue.settle(l) {
			retryIn = max(w.policy.Delay(l.failures-1), l.head.wait)
			w.waiting[l] = w.after(retryIn, func() {
				delete(w.waiting, l)
				w.Metrics.waitingKeys.Dec()
				w.queue.retry(l)
			})
			w.Metrics.waitingKeys.Inc()
		}
	}
	rest = w.pace.judge(out)
	if w.pace.pause != nil {
		retryIn = max(retryIn, time.Until(w.pace.pausedUntil))
	}
	if rest == 0 || w.closing {
		w.inFlight-- // this wakes nobody: the worker looks for work next
		return 0, retryIn
	}
	w.changed.Signal()
	return rest, retryIn
}
