package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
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
	w := &writer{Target: t, stream: jsapi.Stream{Conn: conn, Name: flow.TargetStream}}
	if flow.SourceSettings == nil {
		if w.from, _ = look(ctx, t.env, t.opts); w.from != nil { // the source's own check tells why not
			defer w.from.Close(ctx)
			w.origin = w.from.Origin()
		}
	}

	if err := w.checkApart(ctx); err != nil {
		return append(found, finding.Failure("target subjects", err, ""))
	}

	const what = "target stream"
	info, err := w.stream.Info(ctx)
	switch {
	case flow.NoTargetCreate && (errors.Is(err, natsconn.ErrDenied) || jsapi.Is(err, jsapi.NotEnabled)):
		found = append(found, finding.Warning("write path", "one message at a time, and the target cannot be read, so only its duplicate window prevents repeats",
			"let the account read the stream's info and messages, and make consumers on it"))
		return append(found, w.checkPublishing(ctx)...)
	case errors.Is(err, natsconn.ErrDenied):
		return append(found, finding.Failure(what, err, "let the user use the JetStream API, or set no_target_create for an account that may only publish"))
	case jsapi.Is(err, jsapi.StreamNotFound) && !flow.NoTargetCreate:
		found = append(found, w.checkCreating(ctx)...)
	case err != nil:
		return append(found, finding.Failure(what, fmt.Errorf("%s: %w", flow.TargetStream, err), streamRemedy(err, "create it, or remove no_target_create")))
	default:
		w.info, w.id = info, provenance.StreamID(flow.TargetStream, info.Created)
		if err := w.checkUsable(ctx); err != nil {
			return append(found, finding.Failure(what, err, "name another target_stream"))
		} else if info.Config.Sealed {
			return append(found, finding.Failure(what, fmt.Errorf("%s is sealed", flow.TargetStream), "name another target_stream"))
		}
		found = append(found, finding.OK(what, "%s has %d messages", flow.TargetStream, info.State.Msgs))
		found = slices.Concat(found, w.checkRoom(), w.checkListening(ctx))
	}
	if w.keepsNothing() {
		found = append(found, finding.Warning("target retention", flow.TargetStream+" "+nothingKept, makeConsumers))
	}
	found = append(found, w.checkPublishing(ctx)...)
	found = append(found, w.checkSizes(ctx)...)
	return append(found, w.checkPath(ctx))
}

const (
	nothingKept   = "has interest retention and no consumer, so it discards every copy"
	makeConsumers = "make its consumers first, as sr cutover does"
)

// keepsNothing reports whether the target, as it is or would be created, confirms each copy and drops it.
func (w *writer) keepsNothing() bool {
	if w.info == nil {
		return w.env.Flow.TargetRetention == "interest"
	}
	return w.info.Config.Retention == js.InterestPolicy && w.info.State.Consumers == 0
}

func (w *writer) checkCreating(ctx context.Context) []connector.Finding {
	const what = "target stream"
	flow, conn := &w.env.Flow, w.stream.Conn
	if err := conn.MayPublish(ctx, "$JS.API.STREAM.CREATE."+flow.TargetStream); err != nil {
		return []connector.Finding{finding.Failure(what, fmt.Errorf("%s does not exist: %w", flow.TargetStream, err), "create it, or let the user do so")}
	}
	if flow.TargetReplicas > 1 && conn.Lone() {
		return []connector.Finding{finding.Failure(what, fmt.Errorf("a lone server cannot hold %d replicas", flow.TargetReplicas), "remove target_replicas")}
	}
	found := append([]connector.Finding{finding.OK(what, "%s will be created", flow.TargetStream)}, w.checkAccount(ctx)...)
	if w.from == nil {
		return found
	}
	_, selected, err := w.wantedSubjects(ctx)
	if err != nil {
		return append(found, finding.Warning("target subjects", err.Error(), "create the target stream yourself"))
	}
	w.planned = selected
	return append(found, w.checkOverlap(ctx, selected))
}

// Planned gives the subjects that [Target.Check] found the stream would be created with, or nil.
func (t *Target) Planned() []string { return t.planned }

// checkOverlap looks for another stream that has subjects which the target needs.
func (w *writer) checkOverlap(ctx context.Context, needed []string) connector.Finding {
	const what = "target subjects"
	streams, err := jsapi.Streams(ctx, w.stream.Conn)
	if err != nil {
		return finding.Warning(what, "other streams cannot be listed, to see whether one has "+strings.Join(needed, ", ")+": "+err.Error(), streamRemedy(err, ""))
	}
	for _, other := range streams {
		if other.Config.Name != w.stream.Name && overlap(other.Config.Subjects, needed) {
			return finding.Failure(what, fmt.Errorf("%v overlap those of stream %s, %v", needed, other.Config.Name, other.Config.Subjects),
				"set target_subject_prefix, or make that stream the target_stream")
		}
	}
	return finding.OK(what, "%s will overlap no other stream's", strings.Join(needed, ", "))
}

func (w *writer) checkListening(ctx context.Context) []connector.Finding {
	const what = "target subjects"
	if w.from == nil {
		return nil
	}
	_, selected, err := w.wantedSubjects(ctx)
	if err != nil {
		return nil // the source has no message yet
	}
	cfg := &w.info.Config
	unheard := slices.DeleteFunc(slices.Clone(selected), func(pattern string) bool {
		return slices.ContainsFunc(cfg.Subjects, func(s string) bool { return subjects.Covers(s, pattern) })
	})
	remedy := "add them to the stream's subjects, or change filter_subject, target_subject_prefix or target_subject_remove"
	err = fmt.Errorf("stream %s listens on %v, which do not cover %v", cfg.Name, cfg.Subjects, unheard)
	switch legacy := w.legacySubjects(); {
	case len(unheard) == 0:
		return []connector.Finding{finding.OK(what, "%s are covered", strings.Join(selected, ", "))}
	case cfg.Metadata[createdKey] != "" && !w.env.Flow.NoTargetCreate:
		return []connector.Finding{w.checkOverlap(ctx, unheard)}
	case legacy != nil:
		err = fmt.Errorf("%w; Choria Stream Replicator joined two tokens and gave %v", err, legacy)
	case overlap(cfg.Subjects, unheard) && !w.sourceHasUnheard(ctx):
		return []connector.Finding{finding.Warning(what, err.Error()+"; the flow would hold at the first message outside them", remedy)}
	}
	return []connector.Finding{finding.Failure(what, err, remedy)}
}

// sourceHasUnheard reports whether the source now has a message that the target does not listen for, or cannot say.
func (w *writer) sourceHasUnheard(ctx context.Context) bool {
	unheard := false
	err := streamread.Subjects(ctx, w.from.stream, cmp.Or(w.env.Flow.FilterSubject, ">"), func(subject string) {
		unheard = unheard || !w.listens(w.mapping.Apply(subject))
	})
	return unheard || err != nil
}

// checkPublishing tries the subject of the source's newest message, or else one like it.
func (w *writer) checkPublishing(ctx context.Context) []connector.Finding {
	if w.from == nil {
		return nil
	}
	newest, _ := w.from.stream.Last(ctx, w.env.Flow.FilterSubject) // the source's own check speaks for it
	if newest == nil {
		return nil
	}
	if err := w.stream.Conn.MayPublish(ctx, w.mapping.Apply(newest.Subject)); err != nil {
		return []connector.Finding{finding.Failure("target permissions", err, "let the user publish to the copies' subjects")}
	}
	return nil
}

func (w *writer) checkSizes(ctx context.Context) []connector.Finding {
	const what = "sizes"
	if w.from == nil {
		return nil
	}
	source, target := w.from.stream.SizeLimit(w.from.info), int(w.stream.Conn.MaxPayload())
	if w.info != nil {
		target = w.stream.SizeLimit(w.info)
	}
	if target >= source {
		return []connector.Finding{finding.OK(what, "the source takes messages of up to %d bytes, and the target %d", source, target)}
	}
	detail := fmt.Sprintf("the source takes messages of up to %d bytes, and the target's max_payload or max_msg_size only %d", source, target)
	remedy := "raise the target's limit, or set on_error: dead_letter"
	state := &w.from.info.State
	newest, _ := w.from.stream.Last(ctx, w.env.Flow.FilterSubject) // the source's own check speaks for it
	switch {
	case w.env.Flow.OnError == config.SetAside:
		return []connector.Finding{finding.Warning(what, detail+"; a larger one is set aside", "raise the target's limit to copy them all")}
	case newest != nil && len(newest.Data) > target:
		return []connector.Finding{finding.Failure(what, errors.New(detail+", which is less than its newest message"), remedy)}
	case !w.from.filtered() && state.Msgs > 0 && state.Bytes/state.Msgs > uint64(target+headerRoom):
		return []connector.Finding{finding.Failure(what, errors.New(detail+", which is less than its average message"), remedy)}
	}
	return []connector.Finding{finding.Warning(what, detail+"; the flow would hold at a larger one", remedy)}
}

// checkPath foretells [writer.choosePath].
func (w *writer) checkPath(ctx context.Context) connector.Finding {
	const what, slow = "write path", "one message at a time, which is slow over a long link: "
	name, conn := w.stream.Name, w.stream.Conn
	edit := "nats stream edit " + name + " --allow-fast"
	switch {
	case w.info != nil && w.info.Config.AllowBatchPublish:
	case w.info != nil && jsapi.Level(w.info) < jsapi.LevelBatches, w.info == nil && conn.OlderThan(2, 14):
		return finding.Warning(what, slow+"the target's server is older than 2.14", "upgrade it")
	case w.info == nil:
	case w.env.Flow.NoTargetCreate:
		return finding.Warning(what, slow+"the stream does not allow fast batches, and no_target_create is set", edit)
	case conn.MayPublish(ctx, "$JS.API.STREAM.UPDATE."+name) != nil:
		return finding.Warning(what, slow+"the stream does not allow fast batches, and the user may not change it", edit)
	default:
		return finding.OK(what, "fast batches, once the flow has turned allow_batched on")
	}
	return finding.OK(what, "fast batches")
}
