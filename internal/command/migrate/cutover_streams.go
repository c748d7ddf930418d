package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/presence"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Writing says whether a flow is writing to a stream.
type Writing string

// The answers to that.
const (
	NoFlow      Writing = "no"
	SomeFlow    Writing = "yes"
	MaybeAFlow  Writing = "unknown"
	NotLookedAt Writing = "assumed stopped"
)

// Handover is the plan for leaving one target stream to its applications.
type Handover struct {
	Stream       string  `json:"stream"`
	TargetStream string  `json:"target_stream"`
	Action       Action  `json:"action"`
	Writing      Writing `json:"flow_writing"`
	// Settings names those that a handover changes.
	Settings []string `json:"settings,omitempty"`
	Remarks
	// Done says that the stream has been handed over.
	Done bool `json:"done"`

	// flows are those of this command that write to the stream. The first says what it is to be.
	flows  []*config.Flow
	target end
	// pairs are those of the flows whose source is up.
	pairs []*pair
	// source is nil if that is down.
	source *js.StreamConfig
	made   bool
	// inboxPrefixes are those that flows to the stream have recorded.
	inboxPrefixes []string
	// steps are those of its consumers. allWanted says that it can get interest retention and lose no message.
	steps     []*Step
	allWanted bool
}

func (h *Handover) decide(target *js.StreamInfo) (js.StreamConfig, []plan.Difference) {
	if h.allWanted {
		target = new(*target)
		target.Config.Retention = js.InterestPolicy
	}
	return plan.HandOver(target, h.source, h.flows[0], h.made)
}

// handovers has one for each target, however many flows write to it.
type handovers map[string]*Handover

func (all handovers) add(flow *config.Flow, target end, source *js.StreamConfig, saved checkpoint.Checkpoint) {
	opened := target.opened()
	h := all[opened.ID]
	if h == nil {
		h = &Handover{Stream: flow.Stream, TargetStream: target.Name, target: target, source: source}
		h.inboxPrefixes = plan.InboxPrefixes(&opened.Info.Config)
		all[opened.ID] = h
	}
	if flow.Stream != h.Stream {
		h.warn("other streams than %s are copied to it too, and their applications may declare it differently", h.Stream)
	}
	h.flows = append(h.flows, flow)
	h.made = h.made || plan.Made(opened, saved)
	if saved.Inbox != "" {
		h.inboxPrefixes = append(h.inboxPrefixes, saved.Inbox)
	}
}

// listHandovers starts those of the routes.
func listHandovers(routes []*route, steps []*Step) handovers {
	all := handovers{}
	for _, r := range routes {
		for _, p := range r.pairs {
			all.add(&p.flow, p.target, &p.source.info.Config, p.saved)
			all[p.targetID].pairs = append(all[p.targetID].pairs, p)
		}
	}
	for _, s := range steps {
		h := all[s.pairs[0].targetID]
		h.steps = append(h.steps, s)
	}
	return all
}

func (j *Job) planHandovers(ctx context.Context, c *Cutover, all handovers, sourceless []config.Flow) {
	sourceless = slices.DeleteFunc(slices.Clone(sourceless), func(f config.Flow) bool { return !betweenStreams(&f) })
	targets := make([][]end, len(sourceless))
	_ = each(atOnce, len(sourceless), func(i int) (err error) {
		targets[i], err = j.targetsOf(ctx, &sourceless[i])
		c.fail(nameOf(&sourceless[i]).String(), err)
		return nil
	})
	for i, flow := range sourceless {
		for _, target := range targets[i] {
			found := flow
			if flow.Discovers() {
				found = flow.ForStream(target.Name)
			}
			all.add(&found, target, nil, checkpoint.Checkpoint{})
		}
	}

	c.Streams = slices.AppendSeq(c.Streams, maps.Values(all))
	slices.SortFunc(c.Streams, func(a, b *Handover) int {
		return cmp.Or(cmp.Compare(a.TargetStream, b.TargetStream), cmp.Compare(a.flows[0].Name, b.flows[0].Name))
	})
	_ = each(atOnce, len(c.Streams), func(i int) error {
		h := c.Streams[i]
		c.fail("stream "+h.TargetStream, j.planHandover(ctx, c, h))
		return nil
	})
}

// targetsOf finds a flow's targets without its source. A pattern stands for the matching streams that have something of sr's.
func (j *Job) targetsOf(ctx context.Context, flow *config.Flow) (targets []end, err error) {
	if !flow.Discovers() {
		target, err := j.openEnd(ctx, "target", flow.Target(), flow.TargetStream)
		if err != nil {
			return nil, err
		}
		return []end{target}, nil
	}
	conn, err := j.conns.Get(ctx, flow.Target())
	if err != nil {
		return nil, fmt.Errorf("target: %w", err)
	}
	streams, err := jsapi.Streams(ctx, conn)
	for _, info := range streams {
		cfg := &info.Config
		isSRs := plan.Marked(cfg) || plan.BatchesOwner(cfg) != ""
		if isSRs && flow.Takes(cfg.Name) {
			targets = append(targets, end{Stream: jsapi.Stream{Conn: conn, Name: cfg.Name}, info: info, searches: j.searches})
		}
	}
	if err != nil {
		return targets, fmt.Errorf("target: %w", err)
	}
	return targets, nil
}

func (j *Job) planHandover(ctx context.Context, c *Cutover, h *Handover) (err error) {
	var why string
	h.Writing = NotLookedAt
	if !c.options.AssumeStopped {
		h.Writing, why, err = j.whoWrites(ctx, h)
	}
	isFree := h.Writing == NoFlow || h.Writing == NotLookedAt
	if isFree {
		err = errors.Join(h.findInterest(ctx, h.steps), h.checkCopied(ctx, c.reads))
	}
	cfg, left := h.decide(h.target.info)
	h.Settings = jsapi.Differing(h.target.info.Config, cfg)
	h.warnOf(left)

	switch {
	case len(h.Settings) == 0:
		h.Action = Keep
	case isFree:
		h.Action = HandOver
	default:
		h.Action = Wait
		h.note("%s", why)
		h.note("until then, an application that declares the stream may be refused (10058)")
	}
	return err
}

func (h *Handover) warnOf(left []plan.Difference) {
	for _, d := range left {
		h.warn("%s", strings.TrimSuffix(d.Detail+"; "+d.Remedy, "; "))
	}
}

// whoWrites also says what the user can do about it.
func (j *Job) whoWrites(ctx context.Context, h *Handover) (_ Writing, why string, err error) {
	const again = "run this command again"
	hasWriter, err := presence.HasWriter(ctx, h.target.Stream, h.inboxPrefixes)
	switch {
	case errors.Is(err, presence.ErrUnknown):
		return MaybeAFlow, fmt.Sprintf("%v; stop every flow to it, and %s with --assume-stopped", err, again), nil
	case err != nil:
		return MaybeAFlow, "the target did not answer; " + again, err
	case hasWriter:
		return SomeFlow, "a flow is writing to it; before the applications move, stop every sr replicate and sr copy to it, and " + again, nil
	}
	// While the source is up, a standby node will take over from a leader that has gone.
	for _, flow := range h.flows {
		if h.source != nil && j.hasLease(ctx, flow) {
			return SomeFlow, fmt.Sprintf("a node holds the lease of flow %s; stop its fleet, let the lease run out, and %s", flow.Name, again), nil
		}
	}
	return NoFlow, "", nil
}

// hasLease gives false if the election cannot be reached, since no node can then win it.
func (j *Job) hasLease(ctx context.Context, flow *config.Flow) bool {
	if flow.LeaderElectionName == "" {
		return false
	}
	conn, err := j.conns.Get(ctx, j.Config.ElectionEndpoint(flow))
	if err != nil {
		return false
	}
	bucket := j.Config.Election.Bucket
	lease, _ := jsapi.Stream{Conn: conn, Name: "KV_" + bucket}.Last(ctx, "$KV."+bucket+"."+election.FlowKey(flow.Name, flow.Stream))
	return lease != nil && !resume.DeletesKey(lease)
}

// handOver decides again on the stream as it is now, since it may have grown since the plan was made.
func (j *Job) handOver(ctx context.Context, h *Handover) error {
	if h.Writing == NoFlow {
		hasWriter, err := presence.HasWriter(ctx, h.target.Stream, h.inboxPrefixes)
		if err != nil {
			return err
		}
		if hasWriter {
			h.Writing = SomeFlow
			return errors.New("a flow has begun to write to it since the plan was made")
		}
	}
	if h.allWanted {
		if err := h.findInterest(ctx, nil); err != nil {
			return err
		}
	}
	recreated := false
	edited, err := h.target.Edit(ctx, func(now *js.StreamInfo) js.StreamConfig {
		recreated = streamlog.On(h.target.Stream, now).ID != h.target.opened().ID
		if recreated {
			return now.Config
		}
		cfg, left := h.decide(now)
		h.warnOf(left)
		return cfg
	})
	if recreated {
		return errors.New("it was recreated since the plan was made")
	}
	h.Settings = edited.Changed
	for _, setting := range slices.Sorted(maps.Keys(edited.Refused)) {
		h.warn("%s still differs, because the server refused the source's value: %v", setting, edited.Refused[setting])
	}
	// A setting that the target cannot have is a warning, but what is sr's own has to go.
	err = cmp.Or(err, edited.Refused["metadata"], edited.Refused["allow_batched"])
	h.Done = err == nil && len(edited.Changed) > 0
	if err == nil && !h.Done {
		h.Action = Keep
	}
	return err
}
