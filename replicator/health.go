package replicator

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

const (
	// stallLimit is how long a flow may have work and make no progress, and still be ready.
	stallLimit = 15 * time.Second
	// rateSpan is the least time that a rate is taken over.
	rateSpan = 2 * time.Second
	// repeatAfter is how long a fault that goes on is not logged again.
	repeatAfter = 30 * time.Second
)

// health follows how a flow is doing, so that it cannot look well while it is stalled.
type health struct {
	log    *slog.Logger
	counts *counts
	// askSource is raised when the lag can no longer be had from an attempt.
	askSource wake.Signal

	mu      sync.Mutex
	state   State
	leading bool
	ledAt   time.Time
	// retryAt is when what last failed is tried again, by a new attempt or by the writer.
	retryAt time.Time
	running *attempt
	// down is why each end is out of reach, and connected whether it is known not to be.
	down      [2]error
	connected [2]bool
	// openedAt is when the latest attempt opened the source.
	openedAt time.Time
	// unfit is why this node, as a standby, cannot connect to each end.
	unfit [2]error
	// failing is the fault that no progress has followed.
	failing   error
	lastError error
	lastFault time.Time
	loggedAt  time.Time
	logged    string
	// announced says that a fault was logged, and its end not yet.
	announced bool

	// soundAt is when the flow last moved forward or had nothing to do.
	soundAt  time.Time
	lag      connector.Lag // as the source last gave it
	lagAt    time.Time     // zero if the source has since failed to answer
	sequence uint64
	lastTime time.Time // of the last message committed
	heardAt  time.Time // when the running attempt began, or last committed a message or a marker
	rate     [2]rateSample
	// drift is the settings in which the target has not followed its source.
	drift []plan.Difference
	// replica is zero unless the flow is one.
	replica replica.Standing
}

type rateSample struct {
	at     time.Time
	copied uint64
}

// retryIn notes that the flow waits so long before its next attempt.
func (h *health) retryIn(wait time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state, h.retryAt = Retrying, time.Now().Add(wait)
}

// resendIn notes that the writer waits so long before it sends a failed message again.
func (h *health) resendIn(wait time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.retryAt = time.Now().Add(wait)
}

// probed notes how a standby's attempt to connect to an end has gone.
func (h *health) probed(e end, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unfit[e] = nil
	if err != nil {
		h.unfit[e] = &endError{e, err}
	}
}

// lead notes that this node starts or stops running the flow.
func (h *health) lead(leading bool, state State) {
	copied := h.counts.snapshot().copied
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	// A flow that comes back to the node that gave it up is not well until it has reached that end.
	var down [2]error
	if at, ok := errors.AsType[*endError](h.failing); ok && leading {
		down[at.end] = h.failing
	}
	h.leading, h.state, h.soundAt = leading, state, now
	h.ledAt, h.replica = now, replica.Standing{}
	h.down, h.connected, h.failing, h.lag = down, [2]bool{}, nil, connector.Lag{}
	h.lagAt, h.lastTime, h.retryAt = time.Time{}, time.Time{}, time.Time{}
	h.rate = [2]rateSample{{now, copied}, {now, copied}}
}

// standBy notes that a term has ended. If this node gave it up, it is not ready
// until a standby has had time to do better.
func (h *health) standBy(gaveUp bool, why error) {
	h.lead(false, Standby)
	h.mu.Lock()
	defer h.mu.Unlock()
	if gaveUp {
		h.failing = why
	}
}

// fail notes that the flow has stopped for good.
func (h *health) fail(err error) {
	h.lead(false, Failed)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastError, h.lastFault = err, time.Now()
	h.log.Error("the flow has stopped", "error", err)
}

// differs takes the present drift, and logs what is new in it.
func (h *health) differs(drift []plan.Difference) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range drift {
		if !slices.ContainsFunc(h.drift, func(known plan.Difference) bool { return known.Setting == d.Setting }) {
			h.log.Warn("the target stream differs from its source", "difference", d.Detail, "remedy", d.Remedy)
		}
	}
	h.drift = drift
}

func (h *health) reached(e end) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.down[e], h.connected[e] = nil, true
	if e == sourceEnd {
		h.openedAt = time.Now()
	}
}

func (h *health) started(a *attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state, h.running, h.heardAt = Copying, a, time.Now()
	// Opening proves nothing of a target that connects for each request.
	if _, resumed := a.writer.(connector.Resumer); resumed || h.down[targetEnd] == nil {
		h.down[targetEnd], h.connected[targetEnd] = nil, true
	}
}

func (h *health) ended() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	lag, known := h.currentLag(now)
	if _, counted := h.backlog(); counted && known {
		h.lagAt = h.countedAt(lag, now)
	}
	h.lag, h.running = lag, nil
	h.askSource.Raise()
}

// progress notes a commit.
func (h *health) progress(s step, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastTime = s.newest.Time
	if s.newest.Kind != connector.Marker || h.sequence == 0 {
		h.sequence = s.newest.Position.Seq
	}
	h.heardAt = now
	h.sampleRate(s.copied, now)
	if s.wrote {
		h.down[targetEnd], h.connected[targetEnd] = nil, true
	}
	if s.forward {
		h.sound(now)
	}
}

func (h *health) sound(now time.Time) {
	if now.After(h.soundAt) {
		h.soundAt = now
	}
	h.failing = nil
	if h.announced {
		h.announced = false
		h.log.Info("the flow is going on")
	}
}

// excuse says that the flow is waiting of its own accord until the given time.
func (h *health) excuse(until time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failing == nil {
		h.soundAt = until
	}
}

func (h *health) sampleRate(copied uint64, now time.Time) {
	if now.Sub(h.rate[1].at) >= rateSpan {
		h.rate = [2]rateSample{h.rate[1], {now, copied}}
	}
}

// fault records and logs an error; one that keeps coming is logged now and then.
func (h *health) fault(err error) {
	at, atEnd := errors.AsType[*endError](err)
	login := errors.Is(err, connector.ErrLogin)
	h.counts.add(func(t *totals) {
		t.faults++
		if login && atEnd {
			t.loginFailures[at.end]++
		}
		if errors.Is(err, streamread.ErrConsumerLost) {
			t.consumersRecreated++
		}
	})

	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if atEnd && (login || errors.Is(err, connector.ErrUnreachable)) {
		h.down[at.end], h.connected[at.end] = err, false
	} else if atEnd && h.running == nil {
		h.down[at.end] = nil
	}
	h.failing, h.lastError, h.lastFault = err, err, now
	since, text := now.Sub(h.loggedAt), err.Error()
	if since > repeatAfter || text != h.logged && (h.running == nil || since > time.Second) {
		h.loggedAt, h.logged, h.announced = now, text, true
		h.log.Warn("the flow is held up, and will try again", "error", err)
	}
}

// soundSince reports whether the flow has moved forward, or had nothing to do, after t.
func (h *health) soundSince(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.soundAt.After(t)
}
