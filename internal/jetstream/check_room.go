package jetstream

import (
	"cmp"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
)

// This file foretells whether an existing target has room for what the source holds now.

// backlog is about what the source holds after the flow's floor.
func (e *ends) backlog() plan.Load {
	if e.source == nil {
		return plan.Load{}
	}
	state := &e.source.Stream().Info.State
	msgs := min(state.Msgs, state.LastSeq-min(e.checkpoint().Floor, state.LastSeq))
	return plan.Load{Msgs: msgs, Bytes: state.Bytes / max(state.Msgs, 1) * msgs}
}

// sureLoad is the least that the target will have to hold. That is nothing if the flow may leave messages out.
func (e *ends) sureLoad() plan.Load {
	flow := &e.env.Flow
	startsLate := flow.StartAtEnd || flow.StartSequence > 1 || flow.StartDelta > 0 || !flow.StartTime.IsZero()
	if startsLate || flow.Samples() || flow.MaxAge > 0 || e.opts.Remapped || cmp.Or(flow.FilterSubject, ">") != ">" {
		return plan.Load{}
	}
	return e.backlog()
}

// checkRoomOfSubjects looks for a subject with more messages than a target with discard_new_per_subject takes.
func (e *ends) checkRoomOfSubjects(cfg *js.StreamConfig) []connector.Finding {
	drains := cfg.Retention != js.LimitsPolicy || cfg.MaxAge > 0
	if !cfg.DiscardNewPerSubject || drains || e.source == nil {
		return nil
	}
	state := &e.source.Stream().Info.State
	if e.sureLoad().Msgs <= state.NumSubjects*uint64(cfg.MaxMsgsPerSubject) {
		return nil
	}
	err := fmt.Errorf("stream %s refuses more than %s on a subject, and the source has %d on %s",
		cfg.Name, finding.Count(cfg.MaxMsgsPerSubject, "message"), state.Msgs, finding.Count(state.NumSubjects, "subject"))
	return []connector.Finding{finding.Failure(plan.RoomCheck, err, "raise its max_msgs_per_subject, or turn off discard_new_per_subject")}
}
