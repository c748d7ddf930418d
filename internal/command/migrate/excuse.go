package migrate

import (
	"context"
	"fmt"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/queue"
	"github.com/streamreplicator/sr/internal/nats/header"
)

const (
	// maxLookups is how many differences are found before the servers are no longer
	// asked about each: the verdict stands by then, and the count may be too high.
	maxLookups = 200
	// clockSlack allows for the time that a copy takes to arrive, and for reading three clocks.
	clockSlack = time.Second
)

// excuses is what tells a copy that need not be there from one that is missing.
type excuses struct {
	// first is the first source sequence that the flow selects. With unsure it is not known.
	first  uint64
	unsure bool
	// askedAt is when the streams' states were last asked for.
	askedAt time.Time
	// vacant counts the target's sequences since the last copy that hold nothing. Each can account for one copy that is gone.
	vacant uint64
	// passedAt is when the target stored the copy that follows the source's head. It is zero if there is none.
	passedAt time.Time
	// rolledUp says that the target has a message that removed all before it.
	rolledUp bool
	// targetHasConsumers is as of before the verifier made any.
	targetHasConsumers bool
	// keptFrom holds, for some subjects, the source sequence below which the target has replaced their copies.
	keptFrom map[string]uint64
	// waitedFrom is when a wait for the source to replace a message first began.
	waitedFrom time.Time
}

// firstSelected is where to start reading the source. The settings say what the flow selects,
// and its checkpoint only where a start that depends on the moment came to be.
func (v *verifier) firstSelected(ctx context.Context) (_ uint64, err error) {
	switch flow := &v.flow; {
	case flow.StartAtEnd, flow.StartSequence == 0 && flow.StartDelta > 0:
		v.first, v.unsure = v.saved.First, v.saved.First == 0
	case flow.StartSequence > 0:
		v.first = flow.StartSequence
	case !flow.StartTime.IsZero():
		v.first, err = v.source.SeqAt(ctx, v.source.info, flow.StartTime)
	}
	if v.saved.First > 0 {
		v.first = min(v.first, v.saved.First)
	}
	return max(v.first, v.source.info.State.FirstSeq, 1), err
}

// excuse gives the reason why the target need not hold a copy of m. If there is none, it gives what is known of why it does not.
func (v *verifier) excuse(ctx context.Context, m *connector.Message) (why Reason, detail string, err error) {
	if time.Since(v.askedAt) > pollInterval { // limits may be overtaking the walk
		if err := v.refresh(ctx); err != nil {
			return "", "", err
		}
	}
	if why := v.passedOver(m); why != "" {
		return why, "", nil
	}
	why, asked, err := v.removedAtTarget(ctx, m)
	switch {
	case err != nil:
		return "", "", fmt.Errorf("target: %w", err)
	case why != "":
		v.vacant--
		if asked {
			return why, "", nil
		}
		detail = "the target's own limits have dropped it"
	case m.Position.Seq < v.saved.First:
		detail = "it is from before the flow's first start"
	}
	if gone, err := v.leftSource(ctx, m, why == replaced); gone || err != nil {
		return removed, "", err
	}
	return "", detail, nil
}

// passedOver gives the reason why the flow may have left m out on purpose, or "".
func (v *verifier) passedOver(m *connector.Message) Reason {
	flow := &v.flow
	switch {
	case v.unsure && v.sourceAt == 0 && (flow.StartAtEnd || v.age(m) > flow.StartDelta):
		return beforeStart
	case flow.MaxAge > 0 && v.ageWhenPassed(m) > flow.MaxAge:
		return tooOld
	case queue.IsSchedule(v.source.info, m):
		return scheduled
	case flow.Samples() && v.flowHasRead(m):
		return sampled
	}
	return ""
}

// age is how old a source message is now.
func (v *verifier) age(m *connector.Message) time.Duration {
	return v.source.info.TimeStamp.Sub(m.Time) + time.Since(v.askedAt)
}

// ageWhenPassed is the oldest that m can have seemed to the flow, which goes by its own host's clock.
func (v *verifier) ageWhenPassed(m *connector.Message) time.Duration {
	age := max(v.age(m), time.Since(m.Time))
	if v.passedAt.IsZero() {
		return age
	}
	sincePassed := v.target.info.TimeStamp.Sub(v.passedAt) - clockSlack
	return age - max(sincePassed, 0)
}

// flowHasRead is false if the flow's checkpoint shows that it has yet to bring m to this target.
func (v *verifier) flowHasRead(m *connector.Message) bool {
	if !v.passedAt.IsZero() || v.saved.Source == "" {
		return true
	}
	target := v.saved.Confirmed.Target
	return m.Position.Seq <= v.saved.Floor && (target == "" || target == v.targetID)
}

// removedAtTarget gives the way in which the target has had m's copy and let it go, or "".
// asked says that the user chose the setting that did it, by a target_ setting or by making the stream.
func (v *verifier) removedAtTarget(ctx context.Context, m *connector.Message) (why Reason, asked bool, err error) {
	if v.vacant == 0 || !v.flowHasRead(m) {
		return "", false, nil
	}
	cfg, state, flow := &v.target.info.Config, &v.target.info.State, &v.flow
	usersOwn := !plan.Made(v.target.opened(), v.saved)
	if cfg.Retention != js.LimitsPolicy && v.targetHasConsumers {
		return consumed, true, nil
	}

	// These limits move the target's start.
	if state.FirstSeq > v.targetAt+1 && v.Unjudged[expired] < state.FirstSeq-max(cfg.FirstSeq, 1) {
		dropsOld := cfg.Discard == js.DiscardOld
		byAge := cfg.MaxAge > 0 && v.age(m) >= cfg.MaxAge
		byBytes := dropsOld && v.targetIsFullOfBytes()
		byCount := dropsOld && cfg.MaxMsgs > 0 && state.Msgs >= uint64(cfg.MaxMsgs)
		if byAge || byBytes || byCount {
			askedAge := byAge && flow.TargetMaxAge > 0 && cfg.MaxAge >= flow.TargetMaxAge
			askedBytes := byBytes && flow.TargetMaxBytes > 0 && cfg.MaxBytes >= int64(flow.TargetMaxBytes)
			return expired, usersOwn || askedAge || askedBytes, nil
		}
		if v.rolledUp {
			return expired, usersOwn || flow.RollupAll, nil
		}
	}
	if v.Missing < maxLookups && (cfg.MaxMsgsPerSubject > 0 || cfg.AllowRollup) {
		if was, err := v.wasReplaced(ctx, m); was || err != nil {
			return replaced, usersOwn, err
		}
	}
	return "", false, nil
}

func (v *verifier) targetIsFullOfBytes() bool {
	cfg, state := &v.target.info.Config, &v.target.info.State
	// Making room leaves less than a message free, unless messages also go in other ways.
	free := cfg.MaxBytes / 2
	if cfg.MaxMsgsPerSubject <= 0 && !cfg.AllowRollup && !cfg.AllowMsgTTL && state.NumDeleted == 0 {
		free = min(free, 2*int64(v.limit))
	}
	return cfg.MaxBytes > 0 && int64(state.Bytes) >= cfg.MaxBytes-free
}

// leftSource reports whether the source has let go of m since it was read.
// With wait, what replaced its copy may be on its way here, by a flow in the other direction.
func (v *verifier) leftSource(ctx context.Context, m *connector.Message, wait bool) (bool, error) {
	if m.Position.Seq < v.source.info.State.FirstSeq {
		return true, nil
	}
	if wait && v.waitedFrom.IsZero() {
		v.waitedFrom = time.Now()
	}
	for v.Missing < maxLookups {
		still, err := v.source.Get(ctx, m.Position.Seq)
		if err != nil {
			return false, fmt.Errorf("source: %w", err)
		}
		if still == nil || !wait || time.Since(v.waitedFrom) >= v.timeout {
			return still == nil, nil
		}
		if err := backoff.Sleep(ctx, pollInterval); err != nil {
			return false, err
		}
	}
	return false, nil
}

// wasReplaced reports whether the target keeps only later messages than m on its subject, by a limit or a rollup.
func (v *verifier) wasReplaced(ctx context.Context, m *connector.Message) (bool, error) {
	subject := v.subjectOfCopy(m.Subject)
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
