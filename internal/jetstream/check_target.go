package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Check tries what writing to the stream needs, as far as the source can be seen.
func (t *Target) Check(ctx context.Context) []connector.Finding {
	flow := &t.env.Flow
	conn, found := t.opts.Conns.Probe(ctx, "target", flow.Target())
	if conn == nil {
		return found
	}
	defer conn.Release()
	var from connector.Reader
	if flow.SourceSettings == nil {
		if opened, err := look(ctx, t.env, t.opts); err == nil { // the source's own check tells why not
			defer opened.Close(ctx)
			from = opened
		}
	}
	e := t.newEnds(conn, from)
	if err := e.checkApart(ctx); err != nil {
		return append(found, finding.Failure("target subjects", err, ""))
	}

	var newest *connector.Message
	if e.source != nil {
		newest, _ = e.source.Stream().Last(ctx, flow.FilterSubject) // the source's own check speaks for it
	}

	const what = "target stream"
	var planned js.StreamConfig
	var more []connector.Finding
	asked := time.Now()
	info, err := e.api.Info(ctx)
	roundTrip := time.Since(asked)
	if err == nil || jsapi.Is(err, jsapi.StreamNotFound) {
		if err := e.checkOwnsQueue(ctx, info); err != nil {
			return append(found, finding.Failure("source consumer", err, ""))
		}
	}
	switch {
	case flow.NoTargetCreate && (errors.Is(err, natsconn.ErrDenied) || jsapi.Is(err, jsapi.NotEnabled)):
		found = append(found, finding.Warning("write path", "one message at a time, and the target cannot be read, so only its duplicate window prevents repeats",
			"let the account read the stream's info and messages, and make consumers on it"))
		return append(found, e.checkPublishing(ctx, newest)...)
	case errors.Is(err, natsconn.ErrDenied):
		return append(found, finding.Failure(what, err, "let the user use the JetStream API, or set no_target_create for an account that may only publish"))
	case jsapi.Is(err, jsapi.StreamNotFound) && !flow.NoTargetCreate:
		planned, more = e.checkCreating(ctx)
		found = append(found, more...)
	case err != nil:
		return append(found, finding.Failure(what, fmt.Errorf("%s: %w", flow.TargetStream, err), streamRemedy(err, "create it, or remove no_target_create")))
	default:
		e.stream = streamlog.On(e.api, info)
		if err := e.checkUsable(ctx); err != nil {
			return append(found, finding.Failure(what, err, "name another target_stream"))
		} else if info.Config.Sealed {
			return append(found, finding.Failure(what, fmt.Errorf("%s is sealed", flow.TargetStream), "name another target_stream"))
		}
		found = append(found, finding.OK(what, "%s has %s", flow.TargetStream, finding.Count(info.State.Msgs, "message")))
		planned, more = e.checkFollowing(ctx)
		followed := *info
		followed.Config = planned
		found = slices.Concat(found, more, plan.CheckRoom(&followed, e.sureLoad()), e.checkRoomOfSubjects(&planned), e.checkRestored(ctx), e.checkFirstStart(ctx), e.checkListening(ctx))
	}
	if e.keepsNothing() {
		found = append(found, finding.Warning("target retention", flow.TargetStream+" "+nothingKept, makeConsumers))
	}
	if planned.Retention == js.InterestPolicy {
		if err := e.api.Conn.MayPublish(ctx, listConsumers+flow.TargetStream); err != nil {
			found = append(found, finding.Failure("target permissions", errUnlisted(flow.TargetStream, err), ""))
		}
	}
	found = append(found, e.checkPublishing(ctx, newest)...)
	found = slices.Concat(found, e.checkSizes(&planned, newest), e.checkDifferences(&planned, newest))
	return append(found, e.checkPath(ctx, planned, roundTrip))
}

// checkRestored tells of a target that holds the source's own messages, before the flow has first written to it.
func (e *ends) checkRestored(ctx context.Context) []connector.Finding {
	if e.source == nil || e.source.Checkpoint().Confirmed.Target == e.stream.ID {
		return nil
	}
	flow := e.between(e.source.Checkpoint())
	last, _ := flow.RestoredTo(ctx) // a fault shows in the other checks
	if last.Seq == 0 {
		return nil
	}
	if err := flow.CheckRestored(ctx, last.Seq); err != nil {
		return []connector.Finding{finding.Warning("target messages", err.Error(), "the flow holds until then, unless the target has its copies already")}
	}
	return []connector.Finding{finding.OK("target messages", "%s holds the source's own messages up to sequence %d, and the flow copies only those after it", e.api.Name, last.Seq)}
}

// Planned gives the subjects that [Target.Check] found the stream would be created with, or nil.
func (t *Target) Planned() []string { return t.planned }

// checkOverlap looks for another stream that has subjects which the target needs.
func (e *ends) checkOverlap(ctx context.Context, needed []string) connector.Finding {
	const what = "target subjects"
	streams, err := e.opts.Survey.At(e.env.Flow.Target()).Streams(ctx, e.api.Conn)
	for _, other := range streams {
		if other.Config.Name != e.api.Name && plan.Overlap(other.Config.Subjects, needed) {
			return finding.Failure(what, fmt.Errorf("%v overlap those of stream %s, %v", needed, other.Config.Name, other.Config.Subjects),
				"set target_subject_prefix, or make that stream the target_stream")
		}
	}
	if err != nil {
		return finding.Warning(what, "other streams cannot be listed, to see whether one has "+strings.Join(needed, ", ")+": "+err.Error(), streamRemedy(err, ""))
	}
	return finding.OK(what, "%s will overlap no other stream's", strings.Join(needed, ", "))
}

func (e *ends) checkListening(ctx context.Context) []connector.Finding {
	const what = "target subjects"
	if e.source == nil {
		return nil
	}
	_, selected, err := e.wantedSubjects(ctx)
	if err != nil {
		return nil // the source has no message yet
	}
	cfg := &e.stream.Info.Config
	unheard := slices.DeleteFunc(slices.Clone(selected), func(pattern string) bool {
		return slices.ContainsFunc(cfg.Subjects, func(s string) bool { return subjects.Covers(s, pattern) })
	})
	remedy := "add them to the stream's subjects, or change filter_subject, target_subject_prefix or target_subject_remove"
	err = fmt.Errorf("stream %s listens on %v, which do not cover %v", cfg.Name, cfg.Subjects, unheard)
	switch legacy := plan.LegacySubjects(e.origin.Subjects, e.mapping); {
	case len(unheard) == 0:
		return []connector.Finding{finding.OK(what, "%s are covered", strings.Join(selected, ", "))}
	case e.follows() && e.api.Conn.MayPublish(ctx, "$JS.API.STREAM.UPDATE."+cfg.Name) == nil:
		return []connector.Finding{e.checkOverlap(ctx, unheard)}
	case legacy != nil:
		err = fmt.Errorf("%w; Choria Stream Replicator joined two tokens and gave %v", err, legacy)
	case plan.Overlap(cfg.Subjects, unheard) && !e.sourceHasUnheard(ctx):
		return []connector.Finding{finding.Warning(what, err.Error()+"; the flow would hold at the first message outside them", remedy)}
	}
	return []connector.Finding{finding.Failure(what, err, remedy)}
}

// sourceHasUnheard reports whether the source now has a message that the target does not listen for, or cannot say.
func (e *ends) sourceHasUnheard(ctx context.Context) bool {
	unheard := false
	err := e.source.Stream().Subjects(ctx, cmp.Or(e.env.Flow.FilterSubject, ">"), func(subject string) {
		unheard = unheard || !plan.Listens(e.stream.Info.Config.Subjects, e.mapping.Apply(subject))
	})
	return unheard || err != nil
}

// checkPublishing tries the subject of the source's newest message, or else one like it.
func (e *ends) checkPublishing(ctx context.Context, newest *connector.Message) []connector.Finding {
	if newest == nil {
		return nil
	}
	if err := e.api.Conn.MayPublish(ctx, e.mapping.Apply(newest.Subject)); err != nil {
		return []connector.Finding{finding.Failure("target permissions", err, "let the user publish to the copies' subjects")}
	}
	return nil
}

func (e *ends) checkSizes(planned *js.StreamConfig, newest *connector.Message) []connector.Finding {
	const what = "sizes"
	const storeOverhead = 1024 // more than a store counts for a message besides its header and body
	if e.source == nil {
		return nil
	}
	source, target := e.source.Stream().SizeLimit, e.api.SizeLimit(&js.StreamInfo{Config: *planned})
	if target >= source {
		return []connector.Finding{finding.OK(what, "the source takes messages of up to %d bytes, and the target %d", source, target)}
	}
	detail := fmt.Sprintf("the source takes messages of up to %d bytes, and the target's max_payload or max_msg_size only %d", source, target)
	remedy := "raise the target's limit, or set on_error: dead_letter"
	state := &e.source.Stream().Info.State
	switch {
	case e.env.Flow.OnError == config.SetAside:
		return []connector.Finding{finding.Warning(what, detail+"; a larger one is set aside", "raise the target's limit to copy them all")}
	case newest != nil && len(newest.Data) > target:
		return []connector.Finding{finding.Failure(what, errors.New(detail+", which is less than its newest message"), remedy)}
	case cmp.Or(e.env.Flow.FilterSubject, ">") == ">" && state.Msgs > 0 && state.Bytes/state.Msgs > uint64(target+storeOverhead):
		return []connector.Finding{finding.Failure(what, errors.New(detail+", which is less than its average message"), remedy)}
	}
	return []connector.Finding{finding.Warning(what, detail+"; the flow would hold at a larger one", remedy)}
}
