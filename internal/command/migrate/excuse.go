package migrate

import (
	"context"
	"fmt"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/queue"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// maxLookups is how many differences are found before the servers are no longer
// asked about each: the verdict stands by then, and the count may be too high.
const maxLookups = 200

// excuses is what tells a copy that need not be there from one that is missing.
type excuses struct {
	// first is the first source sequence that the flow selects. With unsure it is not known.
	first  uint64
	unsure bool
	// began is when verifying did, and askedAt when the target's state was last asked for.
	began, askedAt time.Time
	// keptFrom holds, for some subjects, the source sequence below which the target has replaced their copies.
	keptFrom map[string]uint64
}

// firstSelected is where to start reading the source.
func (v *verifier) firstSelected(ctx context.Context) (_ uint64, err error) {
	v.began = time.Now()
	switch flow := &v.flow; {
	case v.saved.First > 0:
		v.first = v.saved.First
	case v.durable != nil && v.durable.Config.DeliverPolicy != js.DeliverAllPolicy, flow.StartAtEnd:
		v.unsure = true
	case flow.StartSequence > 0:
		v.first = flow.StartSequence
	case flow.StartDelta > 0:
		v.unsure = true
	case !flow.StartTime.IsZero():
		v.first, err = v.source.SeqAt(ctx, v.source.info, flow.StartTime)
	}
	return max(v.first, v.source.info.State.FirstSeq, 1), err
}

// excuse gives the reason why the target need not hold a copy of m, or "".
func (v *verifier) excuse(ctx context.Context, m *connector.Message) (Reason, error) {
	flow, target := &v.flow, &v.target.info.Config
	switch age := v.source.info.TimeStamp.Sub(m.Time); {
	case v.unsure && v.sourceAt == 0 && (flow.StartAtEnd || age > flow.StartDelta):
		return beforeStart, nil
	case flow.MaxAge > 0 && age > flow.MaxAge:
		return tooOld, nil
	case queue.IsSchedule(v.source.info, m):
		return scheduled, nil
	case flow.Samples():
		return sampled, nil
	case target.Retention != js.LimitsPolicy && v.target.info.State.LastSeq > 0 && (v.saved.Floor == 0 || m.Position.Seq <= v.saved.Floor || v.readTo < v.target.info.State.LastSeq):
		return consumed, nil
	}
	if time.Since(v.askedAt) > pollInterval && (target.MaxAge > 0 || target.MaxMsgs > 0 || target.MaxBytes > 0) {
		if err := v.target.refresh(ctx); err != nil { // its limits may be overtaking the walk
			return "", fmt.Errorf("target: %w", err)
		}
		v.askedAt = time.Now()
	}
	if v.targetDropped(m) {
		return expired, nil
	}
	if v.Missing >= maxLookups {
		return "", nil
	}
	if target.MaxMsgsPerSubject > 0 || target.AllowRollup {
		if was, err := v.wasReplaced(ctx, m); was || err != nil {
			return replaced, err
		}
	}
	// What the source dropped before the flow read it, the flow could not copy.
	if source := &v.source.info.Config; source.MaxMsgsPerSubject > 0 || source.AllowRollup || source.AllowMsgTTL || source.Retention != js.LimitsPolicy {
		if still, err := v.source.Get(ctx, m.Position.Seq); still == nil {
			return removed, err
		}
	}
	return "", nil
}

// targetDropped reports whether a limit has moved the target's start past where m's copy was.
func (v *verifier) targetDropped(m *connector.Message) bool {
	cfg, state := &v.target.info.Config, &v.target.info.State
	// Each excused message needs a sequence that the target has had and lost.
	if state.FirstSeq <= v.targetAt+1 || v.Unjudged[expired] >= state.FirstSeq-max(cfg.FirstSeq, 1) {
		return false
	}
	// Making room leaves less than a message free, unless messages also go in other ways.
	free := cfg.MaxBytes / 2
	if cfg.MaxMsgsPerSubject <= 0 && !cfg.AllowRollup && !cfg.AllowMsgTTL && state.NumDeleted == 0 {
		free = min(free, 2*int64(v.limit))
	}
	full := cfg.MaxMsgs > 0 && state.Msgs >= uint64(cfg.MaxMsgs) || cfg.MaxBytes > 0 && int64(state.Bytes) >= cfg.MaxBytes-free
	return full && cfg.Discard == js.DiscardOld || cfg.MaxAge > 0 && v.source.info.TimeStamp.Sub(m.Time)+time.Since(v.began) >= cfg.MaxAge || v.flow.RollupAll
}

// wasReplaced reports whether the target keeps only later messages than m on its subject, by a limit or a rollup.
func (v *verifier) wasReplaced(ctx context.Context, m *connector.Message) (bool, error) {
	subject := v.mapping.Apply(m.Subject)
	if m.Position.Seq < v.keptFrom[subject] {
		return true, nil
	}
	oldest, err := v.target.Next(ctx, subject, 1)
	if oldest == nil {
		return false, err
	}
	original, err := v.originalOf(ctx, oldest)
	ours := original > 0
	if err != nil || ours && original <= m.Position.Seq || !ours && oldest.Position.Seq <= v.targetAt {
		return false, err
	}
	if limit := v.target.info.Config.MaxMsgsPerSubject; header.Get(oldest.RawHeader, js.MsgRollup) == "" && limit != 1 {
		counts, err := v.target.Subjects(ctx, subject)
		if limit <= 0 || counts[subject] < uint64(limit) {
			return false, err
		}
	}
	if ours {
		if v.keptFrom == nil || len(v.keptFrom) >= maxBare {
			v.keptFrom = map[string]uint64{}
		}
		v.keptFrom[subject] = original
	}
	return true, nil
}
