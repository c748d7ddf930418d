package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/fill"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const grantRemedy = "give the user the permissions that the manual lists for a replica"

// calls are API subjects about one stream. One that ends with a dot is about a consumer.
func calls(stream string, names ...string) (subjects []string) {
	for _, name := range names {
		subject := "$JS.API." + name + "." + stream
		if call, ofConsumer := strings.CutSuffix(name, "."); ofConsumer {
			subject = "$JS.API." + call + "." + stream + ".srCHECK"
		}
		subjects = append(subjects, subject)
	}
	return subjects
}

// Check tries what reading the source needs.
func (s *Source) Check(ctx context.Context) []connector.Finding {
	conn, found := s.opts.Conns.Probe(ctx, "source", s.env.Flow.Source())
	if conn == nil {
		return found
	}
	defer conn.Release()
	name := s.env.Flow.Stream
	info, err := jsapi.Stream{Conn: conn, Name: name}.Info(ctx)
	if err != nil {
		return append(found, finding.Failure("source stream", fmt.Errorf("%s: %w", name, err), "correct the flow's stream, or the user's permissions"))
	}
	found = append(found, finding.OK("source stream", "%s has %s and %s, and is left as it is",
		name, finding.Count(info.State.Msgs, "message"), finding.Count(info.State.Consumers, "consumer")))

	needed := calls(name, "STREAM.MSG.GET", "CONSUMER.LIST", "CONSUMER.INFO.")
	if info.Config.Retention != js.WorkQueuePolicy {
		needed = append(needed, calls(name, "CONSUMER.CREATE.", "CONSUMER.MSG.NEXT.", "CONSUMER.DELETE.")...)
	}
	if err := conn.MayPublishAll(ctx, needed...); err != nil {
		found = append(found, finding.Failure("source permissions", err, grantRemedy))
	}
	if err := fill.CheckSnapshot(ctx, jsapi.Stream{Conn: conn, Name: name}); err != nil {
		found = append(found, finding.Warning("fill", "it is slower without a snapshot, and not compressed: "+err.Error(), grantRemedy))
	}
	return found
}

// Check tries what filling, following and promoting the replica need, as far as the source can be seen.
func (t *Target) Check(ctx context.Context) []connector.Finding {
	const what = "replica"
	conn, found := t.opts.Conns.Probe(ctx, "target", t.env.Flow.Target())
	if conn == nil {
		return found
	}
	defer conn.Release()
	from, err := NewSource(t.env, t.opts).Open(ctx)
	if errors.Is(err, connector.ErrFatal) {
		return append(found, finding.Failure(what, err, ""))
	} else if err != nil { // the source's own check tells why
		return found
	}
	defer from.Close(ctx)

	w := &writer{Target: t, host: host{api: jsapi.Stream{Conn: conn, Name: t.env.Flow.Stream}, flow: &t.env.Flow}, from: from.(*reader)}
	existing, err := w.find(ctx)
	if err != nil {
		return append(found, finding.Failure(what, err, ""))
	}
	if existing == nil {
		found = append(found, finding.OK(what, "%s will be filled", w.api.Name))
	} else {
		found = append(found, finding.OK(what, "%s is at sequence %d of %d", w.api.Name, existing.State.LastSeq, w.from.info.State.LastSeq))
	}

	planned, room := w.checkRoom(ctx, existing)
	found = slices.Concat(found, room, w.checkPermissions(ctx), w.checkFill(ctx, existing), w.checkSubjects(ctx), w.checkSizes())
	for _, d := range w.differences(&planned) {
		found = append(found, finding.Warning("replica's "+d.Setting, d.Detail, d.Remedy))
	}
	return found
}

func (w *writer) checkPermissions(ctx context.Context) []connector.Finding {
	name := w.api.Name
	needed := calls(name, "STREAM.UPDATE", "STREAM.PURGE", "STREAM.MSG.GET", "STREAM.MSG.DELETE", "CONSUMER.LIST", "CONSUMER.CREATE.", "CONSUMER.DELETE.")
	if err := w.api.Conn.MayPublishAll(ctx, append(needed, prefixOf(name, "check")+GapSubject)...); err != nil {
		return []connector.Finding{finding.Failure("target permissions", err, grantRemedy)}
	}
	return nil
}

func (w *writer) checkFill(ctx context.Context, existing *existing) []connector.Finding {
	const what = "fill"
	if existing != nil && existing.state.Phase != Filling && !w.from.isUnfollowed {
		return nil
	}
	err := fill.Check(ctx, w.api, w.from.info.StreamInfo)
	switch {
	case err == nil:
		return nil
	case w.from.isUnfollowed || !errors.Is(err, fill.ErrNoRestore):
		return []connector.Finding{finding.Failure(what, err, "allow restores, or copy this stream with an ordinary flow")}
	}
	if err := w.api.Conn.MayPublish(ctx, "$JS.API.STREAM.CREATE."+w.api.Name); err != nil {
		return []connector.Finding{finding.Failure(what, err, grantRemedy)}
	}
	return []connector.Finding{finding.Warning(what, fmt.Sprintf("it is by publishing, which is slower and gives the messages the times of their arrival: %v", err), "")}
}

func (w *writer) checkSubjects(ctx context.Context) []connector.Finding {
	const what = "target subjects"
	streams, listErr := w.opts.Survey.At(w.flow.Target()).Streams(ctx, w.api.Conn)
	needed := append([]string{prefixOf(w.api.Name, "*") + ">"}, w.settings.Subjects...)
	if err := CheckOverlap(w.api.Name, needed, streams); err != nil {
		return []connector.Finding{finding.Failure(what, err, "change that stream's subjects")}
	}
	if listErr != nil {
		return []connector.Finding{finding.Warning(what, "other streams cannot be listed, to see whether one has the same: "+listErr.Error(), "")}
	}
	return nil
}

func (w *writer) checkSizes() []connector.Finding {
	source, target := w.from.stream.SizeLimit, int(w.api.Conn.MaxPayload())
	if target >= source {
		return nil
	}
	detail := fmt.Sprintf("the source takes messages of up to %d bytes, and the target's max_payload is only %d; the flow would hold at a larger one", source, target)
	return []connector.Finding{finding.Warning("sizes", detail, "raise the target's max_payload")}
}
