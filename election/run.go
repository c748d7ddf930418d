package election

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// gatherDelay lets a burst of changes be decided on at once.
	gatherDelay = 2 * time.Millisecond
	// gatherFactor times what the last decision took is gathered at least. A decision goes over every key, so
	// with thousands that change one by one, deciding would otherwise take the processor from their work.
	gatherFactor = 10
	// farewellTimeout bounds the release of the keys when Run ends.
	farewellTimeout = 750 * time.Millisecond
	// inboxSize is how many messages may wait. More are dropped, which is noticed and mended.
	inboxSize = 1 << 15
)

// runner is one call of Run. It decides with the Elector locked, and does no I/O
// meanwhile: what is to be sent waits in the outbox.
type runner struct {
	*Elector
	keys     string // the subject prefix of the bucket
	inbox    string // the subject prefix of acks and watches
	messages chan *nats.Msg

	outbox  []*nats.Msg
	pending map[string]write // by reply subject
	writes  uint64

	wants, spare              []byte // as in the last beat
	beatAt, movedAt, gropedAt time.Time
	unwatchable               bool // the bucket is there, but the last consumer could not be made
	leaving, left             bool
}

// Run keeps the bucket, this process's lease and every campaign going until ctx
// ends, and retries whatever fails. End it after the calls of Lead have
// returned: it then releases their keys. Work that is still running loses its
// lease. It returns an error only if the connection is closed first.
func (e *Elector) Run(ctx context.Context) error {
	r := &runner{
		Elector: e, keys: "$KV." + e.opts.Bucket + ".", inbox: e.nc.NewInbox() + ".",
		messages: make(chan *nats.Msg, inboxSize), pending: map[string]write{},
	}
	acks, err := e.nc.ChanSubscribe(r.inbox+"ack.*", r.messages)
	if err != nil {
		return fmt.Errorf("election: %w", err)
	}
	defer acks.Unsubscribe() //nolint:errcheck // fails only on a closed connection

	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { r.keepWatching(watching) })
	r.loop(ctx, e.nc.IsClosed)
	stopWatching()
	watcher.Wait()

	r.locked(func(time.Time) {
		r.dropLease()
		r.leaving = true
	})
	if ctx.Err() == nil {
		return fmt.Errorf("election: %w", nats.ErrConnectionClosed)
	}
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	r.loop(parting, func() bool { return !e.nc.IsConnected() || r.watch == nil || r.left && len(r.pending) == 0 })
	return nil
}

func (r *runner) loop(ctx context.Context, done func() bool) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	gathering, gatherFor := true, gatherDelay
	for ctx.Err() == nil && !done() {
		changed := false
		select {
		case <-ctx.Done():
		case <-r.changed:
			changed = true
		case msg := <-r.messages:
			r.locked(func(now time.Time) { changed = r.receive(msg, now) })
		case <-timer.C:
			// Asked outside the lock, as a connection that is stuck in a write blocks its callers.
			connected, lastErr := r.nc.IsConnected(), r.nc.LastError()
			r.locked(func(now time.Time) {
				r.judgeHealth(connected, lastErr, now)
				if connected && r.watch != nil {
					r.decide(now)
				}
				tick := r.presence.tick()
				timer.Reset(tick)
				gatherFor = max(gatherDelay, min(gatherFactor*time.Since(now), tick/2))
			})
			gathering = false
		}
		if changed && !gathering {
			gathering = true
			timer.Reset(gatherFor)
		}
	}
}

func (r *runner) receive(msg *nats.Msg, now time.Time) (changed bool) {
	if r.watch != nil && msg.Sub.Subject == r.watch.subject {
		return r.pushed(msg, now)
	}
	if w, ok := r.pending[msg.Subject]; ok {
		delete(r.pending, msg.Subject)
		return r.answered(w, msg, now) || r.leaving
	}
	return false
}

// locked calls f with the Elector locked, then sends what f left in the outbox.
func (r *runner) locked(f func(now time.Time)) {
	r.mu.Lock()
	now := time.Now()
	if r.presence.lapsed(now) {
		r.report(fmt.Errorf("the lease was not renewed within %v, so this node has stopped leading", r.presence.lease), now)
		r.dropLease()
	}
	f(now)
	r.mu.Unlock()

	for _, msg := range r.outbox {
		if err := r.nc.PublishMsg(msg); err != nil {
			r.mu.Lock()
			r.report(err, now)
			r.mu.Unlock()
		}
	}
	clear(r.outbox)
	r.outbox = r.outbox[:0]
}

// judgeHealth notices the faults that no answer reports, and the end of any fault.
func (r *runner) judgeHealth(connected bool, lastErr error, now time.Time) {
	w, leased := r.watch, r.presence.held != nil
	if w != nil && w.running && !w.owed.IsZero() && now.Sub(w.owed) > watchTimeout {
		w.replace()
	}
	var problem string
	switch {
	case leased && w.current():
		if r.fault != nil && now.Sub(r.faultAt) > r.presence.beatInterval() {
			r.fault = nil
			r.log.Info("the election bucket is usable again")
		}
		return
	case leased || r.leaving || now.Sub(r.started) < r.presence.lease:
		return
	case !connected:
		problem = "not connected"
	case now.Sub(r.faultAt) > max(requestTimeout, r.opts.Lease)+time.Second: // nothing more exact has been said
		problem = fmt.Sprintf("no write is answered within the lease of %v", r.presence.lease)
		if w != nil && w.imported {
			problem += " (check that the account imports $KV.> under the api_prefix)"
		}
	default:
		return
	}
	// A denial stays the connection's last error, also one of the status that sr shares on it.
	if lastErr != nil && !strings.Contains(lastErr.Error(), `"$SR.`) {
		r.report(fmt.Errorf("%s: %w", problem, lastErr), now)
	} else {
		r.report(errors.New(problem), now)
	}
}
