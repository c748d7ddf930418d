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
	// An attempt that is opening well is about to know, and questions would slow a crowd of them.
	opening := h.failing == nil && time.Since(h.openedAt) < lagInterval
	return true, h.connected[sourceEnd] && !opening
}

func (h *health) setLag(lag connector.Lag) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	h.lag, h.lagAt = lag, now
	if current, _ := h.currentLag(now); h.running != nil && current.Messages == 0 {
		h.sound(now)
	}
}

func (h *health) doubtLag() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lagAt = time.Time{}
}

// backlog is the running reader's own count of what it has yet to read, if it has one.
func (h *health) backlog() (messages uint64, counted bool) {
	if h.running == nil {
		return 0, false
	}
	reader, ok := h.running.reader.(connector.Backlogger)
	if !ok {
		return 0, false
	}
	messages = reader.Backlog()
	return messages, messages != connector.Uncounted
}

// countedAt is when the reader's own count was last sure. An idle source gives
// markers, so that nothing waits is only as fresh as the last of them.
func (h *health) countedAt(lag connector.Lag, now time.Time) time.Time {
	if lag.Messages == 0 {
		return h.heardAt
	}
	return now
}

// currentLag also reports whether that is what waits at the source now. If not, it is the last that was known, or 0.
func (h *health) currentLag(now time.Time) (lag connector.Lag, known bool) {
	// A source that tells only bytes may have any number of messages, unless they are being read.
	onlyBytes := h.lag.Bytes > 0 && h.lag.Messages == 0 && h.running == nil
	lag, known = h.lag, now.Sub(h.lagAt) < lagLifetime && !onlyBytes
	if h.running != nil {
		window := h.running.window
		held := uint64(window.owed.Load())
		if unread, counted := h.backlog(); counted {
			lag = connector.Lag{Messages: unread + held, Oldest: h.lastTime}
			known = now.Sub(h.countedAt(lag, now)) < lagLifetime
		}
		lag.Messages = max(lag.Messages, held)
		if oldest := window.oldest.Load(); held > 0 && oldest != 0 {
			lag.Oldest = time.Unix(0, oldest)
		}
	}
	return lag, known && h.down[sourceEnd] == nil
}
