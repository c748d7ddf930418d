package replicator

import (
	"cmp"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/sampling"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// report is a flow's health at one moment.
type report struct {
	FlowStatus
	totals    totals
	leading   bool
	ledAt     time.Time
	connected [2]bool
	sampled   sampling.Stats
	// wider counts the differences in which the target keeps more than its source.
	wider int
	// unfit is why a standby could not take the flow over.
	unfit error
}

// report shows a standby if this node is deposed: it has lost its lease, and may take seconds to close the flow's ends.
func (h *health) report(deposed bool) report {
	t := h.counts.snapshot()
	h.mu.Lock()
	defer h.mu.Unlock()
	r := report{totals: t, leading: h.leading, connected: h.connected}
	r.State, r.Copied, r.CopiedBytes, r.Skipped, r.Missed, r.DeadLetters = h.state, t.copied, t.copiedBytes, t.skipped+t.tooOld, t.missed, t.setAside
	if deposed && h.leading {
		r.leading, r.State, r.connected = false, Standby, [2]bool{}
	}
	if h.lastError != nil {
		r.LastError, r.LastErrorTime = h.lastError.Error(), h.lastFault
	}
	if h.state == Failed || !h.leading && h.failing != nil && (h.state != Standby || time.Since(h.soundAt) < stallLimit) {
		r.Unready = r.LastError
	}
	if !r.leading {
		r.LagUnknown, r.Recovered = true, h.lastError != nil && r.Unready == ""
		r.unfit = cmp.Or(h.unfit[:]...)
		return r
	}

	r.ConsumersAt, r.ledAt = h.replica.ConsumersAt, h.ledAt
	if len(h.drift) > 0 {
		r.Differences = map[string]string{}
	}
	for _, d := range h.drift {
		r.Differences[d.Setting] = d.Detail
		if d.Wider {
			r.wider++
		}
	}
	now := time.Now()
	lag, known := h.currentLag(now)
	r.Sequence, r.LagMessages, r.LagBytes = h.sequence, lag.Messages, lag.Bytes
	r.LagUnknown = !known
	if h.state == Retrying || h.failing != nil {
		r.RetryInSeconds = max(h.retryAt.Sub(now).Seconds(), 0)
	}
	if lag.Messages > 0 && !lag.Oldest.IsZero() {
		r.LagSeconds = max(now.Sub(lag.Oldest).Seconds(), 0)
	}
	h.sampleRate(t.copied, now)
	if now.After(h.rate[0].at) {
		r.Rate = float64(t.copied-min(h.rate[0].copied, t.copied)) / now.Sub(h.rate[0].at).Seconds()
	}
	if r.Unready == "" {
		r.Unready = cmp.Or(h.unready(now, lag), h.replica.Fault)
	}
	r.Recovered = h.lastError != nil && h.failing == nil && h.state == Copying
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

func (f *flow) report() report {
	deposed := f.ballot.held() && f.lease() != nil
	r, sampled := f.health.report(deposed), f.lastSampler.Load().Stats()
	r.Name, r.Stream, r.Senders = f.config.Name, f.config.Stream, sampled.Senders
	r.Source, r.Target = f.sourceName, f.targetName
	r.Replica = f.config.Replica
	if r.Replica && r.leading {
		r.ConsumersAgeSeconds = time.Since(cmp.Or(r.ConsumersAt, r.ledAt)).Seconds()
	}
	r.sampled = sampled
	if !r.leading { // or a sum over the fleet would count a standby's table too
		r.sampled.Senders, r.sampled.Undelivered, r.sampled.Heard = 0, 0, 0
	}
	if elector := f.elector.Load(); elector != nil && r.State != Stopped {
		if err := elector.Err(); err != nil && r.State == Standby {
			r.Unready = cmp.Or(r.Unready, err.Error()) // and who leads is unknown
		} else {
			r.Leader = elector.Leader(f.electionKey())
		}
	}
	return r
}

func describe(e config.Endpoint) string {
	if e.Server != nil {
		return "in process"
	}
	return natsurl.Redact(e.URL)
}
