package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// look opens env's source as a dry run does, which changes nothing.
func look(ctx context.Context, env connector.Env, opts Options) (*reader, error) {
	env.DryRun = true
	opened, err := NewSource(env, opts).Open(ctx)
	if err != nil {
		return nil, err
	}
	return opened.(*reader), nil
}

// Check tries what reading the stream needs.
func (s *Source) Check(ctx context.Context) []connector.Finding {
	conn, found := s.opts.Conns.Probe(ctx, "source", s.env.Flow.Source())
	if conn == nil {
		return found
	}
	defer conn.Release()
	name := s.env.Flow.Stream
	r, err := look(ctx, s.env, s.opts)
	if err != nil {
		if _, err := (jsapi.Stream{Conn: conn, Name: name}).Info(ctx); err != nil {
			return append(found, finding.Failure("source stream", fmt.Errorf("%s: %w", name, err), streamRemedy(err, "create it, or correct the flow's stream")))
		}
		return append(found, finding.Failure("source consumer", err, streamRemedy(err, "")))
	}
	defer r.Close(ctx)
	state := &r.stream.Info.State
	found = append(found, finding.OK("source stream", "%s has %s, and %s retention", name, finding.Count(state.Msgs, "message"), strings.ToLower(r.stream.Info.Config.Retention.String())))
	if stored, err := r.StoredSubjects(ctx); err == nil && r.filtered() && !plan.Overlap(stored, []string{s.env.Flow.FilterSubject}) {
		found = append(found, finding.Failure("source subjects",
			fmt.Errorf("filter_subject %s matches none of %v", s.env.Flow.FilterSubject, stored), "correct filter_subject"))
	}
	if r.skipped != "" {
		found = append(found, finding.Warning("source subjects", r.skipped, resume.SkippedRemedy))
	}
	return append(found, r.checkConsumer(ctx))
}

// streamRemedy is for an error of the JetStream API. ifMissing is for a stream that does not exist.
func streamRemedy(err error, ifMissing string) string {
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound):
		return ifMissing
	case errors.Is(err, natsconn.ErrDenied):
		return "let the user publish to that subject"
	case jsapi.Is(err, jsapi.NotEnabled), errors.Is(err, nats.ErrNoResponders):
		return "enable JetStream on the server and for the account"
	}
	return ""
}

func (r *reader) checkConsumer(ctx context.Context) connector.Finding {
	const what = "source consumer"
	flow, cfg, name := &r.env.Flow, &r.stream.Info.Config, durable.Name(&r.env.Flow)
	reads := name
	if cfg.Retention == js.LimitsPolicy {
		reads = "srCHECK" // like a temporary consumer's name
	}
	for _, call := range []string{"CREATE", "MSG.NEXT"} {
		if err := r.api.Conn.MayPublish(ctx, "$JS.API.CONSUMER."+call+"."+cfg.Name+"."+reads); err != nil {
			return finding.Failure(what, err, "let the user publish to $JS.API.CONSUMER.> for this stream")
		}
	}
	needed := 1
	if cfg.Retention == js.LimitsPolicy && !flow.Ephemeral {
		needed = 2
	}
	if r.durable.Consumer != nil {
		needed = 0 // the flow may be running, and have both
	}
	if limit, whose := r.consumerLimit(ctx); limit > 0 && r.stream.Info.State.Consumers+needed > limit && needed > 0 {
		return finding.Failure(what, fmt.Errorf("the flow needs %d, and the stream has %d of the %d that it allows", needed, r.stream.Info.State.Consumers, limit),
			"raise the "+whose+"'s max_consumers")
	}
	if cfg.Retention == js.WorkQueuePolicy {
		others, _ := r.api.Consumers(ctx) // without the list, the flow finds out when it starts
		for _, other := range others {
			if other.Name != name && plan.Overlap(jsapi.Filters(other), []string{cmp.Or(flow.FilterSubject, ">")}) {
				return finding.Failure(what, fmt.Errorf("consumer %s reads the same subjects, and a work queue allows only one", other.Name),
					"remove it, narrow filter_subject, or use sr copy, which takes nothing off the queue")
			}
		}
		return finding.Warning(what, "the flow takes each message off the work queue once it is copied", "use sr copy to leave the queue as it is")
	}
	switch floor := r.Checkpoint().Floor; {
	case r.durable.Consumer != nil:
		return finding.OK(what, "%s stands after sequence %d of %d", name, floor, r.stream.Info.State.LastSeq)
	case flow.Ephemeral && cfg.Retention == js.LimitsPolicy:
		return finding.OK(what, "none is kept; the target tells where the flow stands")
	}
	return finding.OK(what, "%s will be made", name)
}

// consumerLimit is how many consumers the source may have, if that is positive, and whose limit that is.
func (r *reader) consumerLimit(ctx context.Context) (limit int, whose string) {
	cfg := &r.stream.Info.Config
	limit, whose = cfg.MaxConsumers, "stream"
	// An account whose limits cannot be seen is taken to have none.
	_ = r.opts.Survey.At(r.env.Flow.Source()).Limits(ctx, r.api.Conn, func(account *js.AccountInfo) {
		room, _ := jsapi.RoomFor(account, cfg)
		if own := room.Limits.MaxConsumers; own > 0 && (limit <= 0 || own < limit) {
			limit, whose = own, "account"
		}
	})
	return limit, whose
}
