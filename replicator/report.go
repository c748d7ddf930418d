package replicator

import (
	"cmp"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/natsurl"
)

// report is a flow's health at one moment.
type report struct {
	FlowStatus
	totals    totals
	leading   bool
	connected [2]bool
	lagBytes  uint64
}

func (h *health) report() report {
	t := h.counts.snapshot()
	h.mu.Lock()
	defer h.mu.Unlock()
	r := report{totals: t, leading: h.leading, connected: h.connected}
	r.State, r.Copied, r.CopiedBytes, r.Skipped, r.Missed, r.DeadLetters = h.state, t.copied, t.copiedBytes, t.skipped+t.tooOld, t.missed, t.setAside
	if h.lastError != nil {
		r.LastError, r.LastErrorTime = h.lastError.Error(), h.lastFault
	}
	if h.state == Failed || !h.leading && h.failing != nil && (h.state != Standby || time.Since(h.soundAt) < stallLimit) {
		r.Unready = r.LastError
	}
	if !h.leading {
		return r
	}

	now, lag := time.Now(), h.currentLag()
	r.Sequence, r.LagMessages, r.lagBytes = h.sequence, lag.Messages, lag.Bytes
	if lag.Messages > 0 && !lag.Oldest.IsZero() {
		r.LagSeconds = max(now.Sub(lag.Oldest).Seconds(), 0)
	}
	if h.sampleRate(t.copied, now); now.After(h.rate[0].at) {
		r.Rate = float64(t.copied-min(h.rate[0].copied, t.copied)) / now.Sub(h.rate[0].at).Seconds()
	}
	if r.Unready == "" {
		r.Unready = h.unready(now, lag)
	}
	return r
}

func (h *health) unready(now time.Time, lag connector.Lag) string {
	for _, err := range h.down {
		if err != nil {
			return err.Error()
		}
	}
	stalled := now.Sub(h.soundAt).Round(time.Second)
	switch {
	case now.Sub(h.soundAt) < stallLimit:
	case h.failing != nil:
		return fmt.Sprintf("no progress for %v: %v", stalled, h.failing)
	case lag.Messages > 0:
		return fmt.Sprintf("no progress for %v, with %d messages waiting", stalled, lag.Messages)
	case h.running == nil:
		return fmt.Sprintf("still starting after %v", stalled)
	}
	return ""
}

func (f *flow) status() FlowStatus {
	status := f.health.report().FlowStatus
	status.Name, status.Stream = f.config.Name, f.config.Stream
	status.Source, status.Target = describe(f.config.Source()), describe(f.config.Target())
	f.mu.Lock()
	elector := f.elector
	f.mu.Unlock()
	if elector != nil && status.State != Stopped {
		if err := elector.Err(); err != nil && status.State == Standby {
			status.Unready = cmp.Or(status.Unready, err.Error()) // and who leads is unknown
		} else {
			status.Leader = elector.Leader(election.FlowKey(f.config.Name, f.config.Stream))
		}
	}
	return status
}

func describe(e config.Endpoint) string {
	if e.Server != nil {
		return "in process"
	}
	return natsurl.Redact(e.URL)
}
