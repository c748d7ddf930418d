package replicator

import (
	"context"
	"errors"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	// lagInterval is how often a source is asked for the lag.
	lagInterval = 2 * time.Second
	// lagLifetime is how long its answer is believed.
	lagLifetime = 3 * lagInterval
)

// watchLag asks the source how far behind the flow is, whenever its reader
// cannot say. It returns when ctx ends, or with a fatal error.
func (f *flow) watchLag(ctx context.Context, source connector.Lagger) error {
	for pause := lagInterval / 4; backoff.Sleep(ctx, pause) == nil; pause = lagInterval {
		needs, can := f.health.needsLag()
		for !needs {
			select {
			case <-f.health.askSource:
				needs, can = f.health.needsLag()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if !can {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, 10*time.Second)
		lag, err := source.Lag(asking)
		cancel()
		switch {
		case errors.Is(err, connector.ErrFatal):
			return &endError{sourceEnd, err}
		case err != nil:
			f.health.doubtLag()
		default:
			f.health.setLag(lag)
		}
	}
	return ctx.Err()
}

// needsLag reports whether the lag has to be asked of the source, and can be.
func (h *health) needsLag() (needs, can bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running != nil {
		_, knows := h.running.reader.(connector.Backlogger)
		return !knows, true
	}
	return true, h.connected[sourceEnd]
}

func (h *health) setLag(lag connector.Lag) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lag, h.lagAt = lag, time.Now()
	if h.running != nil && h.currentLag().Messages == 0 {
		h.sound(time.Now())
	}
}

func (h *health) doubtLag() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lagAt = time.Time{}
}

// knowsLag reports whether currentLag is what waits at the source now.
func (h *health) knowsLag(now time.Time) bool {
	if h.down[sourceEnd] != nil {
		return false
	}
	if h.running != nil {
		if _, counts := h.running.reader.(connector.Backlogger); counts {
			return true
		}
	}
	// A source that tells only bytes may have any number of messages, unless they are being read.
	uncounted := h.lag.Bytes > 0 && h.lag.Messages == 0 && h.running == nil
	return now.Sub(h.lagAt) < lagLifetime && !uncounted
}

func (h *health) currentLag() connector.Lag {
	lag, a := h.lag, h.running
	if a == nil {
		return lag
	}
	held := uint64(a.window.owed.Load())
	if reader, ok := a.reader.(connector.Backlogger); ok {
		// A reader counts nothing until the source has answered it, so each try of a stuck flow would show no lag.
		if counted := reader.Backlog() + held; counted > 0 || !h.retrial {
			lag = connector.Lag{Messages: counted, Oldest: h.lastTime}
		}
	}
	if lag.Messages = max(lag.Messages, held); held > 0 {
		if oldest := a.window.oldest.Load(); oldest != 0 {
			lag.Oldest = time.Unix(0, oldest)
		}
	}
	return lag
}
