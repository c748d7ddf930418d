package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
	"github.com/streamreplicator/sr/replicator"
)

// Action is what a cutover does about one consumer.
type Action string

// The actions of a cutover.
const (
	Create  Action = "create"
	Advance Action = "advance" // it is on the target, behind its place at the source
	Keep    Action = "keep"    // it is on the target, and stays as it is
	Skip    Action = "skip"    // it has no business on the target
	Refuse  Action = "refuse"  // it would repeat or miss messages, and so nothing is done
)

// Step is the plan for one of the source's durable consumers.
type Step struct {
	Stream       string `json:"stream"`
	TargetStream string `json:"target_stream"`
	Consumer     string `json:"consumer"`
	Action       Action `json:"action"`
	// SourceSeq is the first sequence that it is not done with at the source, and TargetSeq where it goes on.
	SourceSeq uint64   `json:"source_sequence"`
	TargetSeq uint64   `json:"target_sequence,omitempty"`
	Filters   []string `json:"filters,omitempty"`
	Notes     []string `json:"notes,omitempty"`
	// Done says that the action has been taken.
	Done bool `json:"done"`

	// pairs are the flows that carry its messages to this target, and existing its namesake there.
	pairs              []*pair
	original, existing *js.ConsumerInfo
}

// Changes reports whether applying the step does anything.
func (s *Step) Changes() bool { return s.Action == Create || s.Action == Advance }

// onTarget names the consumer among those of every target.
func (s *Step) onTarget() [2]string { return [2]string{s.pairs[0].targetID, s.Consumer} }

func (s *Step) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.Notes, text) {
		s.Notes = append(s.Notes, text)
	}
}

// PlanCutover finds where each durable consumer, or each of those named, goes on at the target. It changes nothing.
func (j *Job) PlanCutover(ctx context.Context, only []string) ([]*Step, error) {
	flows, err := replicator.Flows(ctx, j.Config)
	if err != nil {
		return nil, err
	}
	flows = slices.DeleteFunc(slices.Clone(flows), func(f config.Flow) bool { return !betweenStreams(&f) })
	j.total.Add(uint64(len(flows)))
	pairs := make([]*pair, len(flows))
	err = each(asking, len(flows), func(i int) (err error) {
		if pairs[i], err = j.openPair(ctx, &flows[i]); err != nil {
			return fmt.Errorf("%s: %w", nameOf(&flows[i]), err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Several flows may each carry a part of a consumer's messages to one target.
	type route struct{ source, target string }
	routes := map[route][]*pair{}
	var order []route
	for _, p := range pairs {
		r := route{p.sourceID, p.targetID}
		if routes[r] = append(routes[r], p); len(routes[r]) == 1 {
			order = append(order, r)
		}
	}
	if len(order) == 0 {
		return nil, errors.New("there is no flow from one stream to another")
	}

	byRoute := make([][]*Step, len(order))
	err = each(reading, len(order), func(i int) (err error) {
		pairs := routes[order[i]]
		if byRoute[i], err = planRoute(ctx, pairs, only); err != nil {
			return fmt.Errorf("%s: %w", nameOf(&pairs[0].flow), err)
		}
		if err := j.noteSchedules(ctx, pairs[0], byRoute[i]); err != nil {
			return fmt.Errorf("%s: %w", nameOf(&pairs[0].flow), err)
		}
		j.done.Add(uint64(len(pairs)))
		return nil
	})
	if err != nil {
		return nil, err
	}
	plan := append([]*Step{}, slices.Concat(byRoute...)...)
	for _, name := range only {
		if !slices.ContainsFunc(plan, func(s *Step) bool { return s.Consumer == name }) {
			return nil, fmt.Errorf("no source has a durable consumer called %s", name)
		}
	}
	refuseNamesakes(plan)
	return plan, nil
}

// refuseNamesakes catches consumers of two sources that would become one.
func refuseNamesakes(plan []*Step) {
	claimed := map[[2]string]*Step{}
	for _, s := range plan {
		key := s.onTarget()
		if other := claimed[key]; other != nil && s.Action == Create {
			s.Action = Refuse
			s.note("stream %s has a consumer of this name too, and both are copied to %s", other.Stream, s.TargetStream)
		} else if s.Action != Skip {
			claimed[key] = s
		}
	}
}

// planRoute plans for the flows between two streams.
func planRoute(ctx context.Context, pairs []*pair, only []string) (steps []*Step, err error) {
	source, target := &pairs[0].source, &pairs[0].target
	originals, err := source.Consumers(ctx)
	if err != nil {
		return nil, fmt.Errorf("source: listing consumers: %w", err)
	}
	existing, err := target.Consumers(ctx)
	if err != nil {
		return nil, fmt.Errorf("target: listing consumers: %w", err)
	}
	namesakes := map[string]*js.ConsumerInfo{}
	for _, c := range existing {
		namesakes[c.Name] = c
	}
	slices.SortFunc(originals, func(a, b *js.ConsumerInfo) int { return cmp.Compare(a.Name, b.Name) })
	for _, c := range originals {
		// One that acks by flow control feeds a mirror or a source of the server's own.
		if c.Config.Durable == "" || durable.IsReplicators(c) || c.Config.AckPolicy == js.AckFlowControlPolicy || len(only) > 0 && !slices.Contains(only, c.Name) {
			continue
		}
		done, err := durable.DoneThrough(ctx, source.Stream, source.info, c)
		if err != nil {
			return nil, fmt.Errorf("source: %w", err)
		}
		steps = append(steps, &Step{
			Stream: source.Name, TargetStream: target.Name, Consumer: c.Name, Action: Skip, SourceSeq: done + 1,
			pairs: pairs, original: c, existing: namesakes[c.Name],
		})
	}

	for _, p := range pairs {
		// The consumers may have moved since the streams were asked about.
		if err := errors.Join(p.target.refresh(ctx), p.source.refresh(ctx)); err != nil {
			return nil, err
		}
		carried := slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return len(p.carries(s.original)) == 0 })
		if err := p.translate(ctx, carried, existing); err != nil {
			return nil, err
		}
	}
	return steps, each(reading, len(steps), func(i int) error { return steps[i].settle(ctx) })
}

// carries gives those of a consumer's filters that the flow copies messages of.
func (p *pair) carries(c *js.ConsumerInfo) []string {
	return slices.DeleteFunc(slices.Clone(jsapi.Filters(c)), func(filter string) bool {
		return !subjects.Overlap(filter, cmp.Or(p.flow.FilterSubject, ">"))
	})
}

// mapFilters gives the consumer's filters on the target. No filter stays none.
func (s *Step) mapFilters() {
	filters, whole := jsapi.Filters(s.original), false
	for _, p := range s.pairs {
		selects := cmp.Or(p.flow.FilterSubject, ">")
		whole = whole || !slices.ContainsFunc(filters, func(f string) bool { return !subjects.Covers(selects, f) })
		if !slices.Equal(filters, []string{">"}) {
			s.Filters = append(s.Filters, p.mapping.Patterns(p.carries(s.original))...)
		}
	}
	if s.Filters = (subjects.Mapping{}).Patterns(s.Filters); !whole && len(s.pairs) == 1 {
		s.note("the target has only those of its messages that match %s", s.pairs[0].flow.FilterSubject)
	}
}

// settle decides the action, once every flow has had its say on the position.
func (s *Step) settle(ctx context.Context) error {
	if s.Action == Skip {
		s.note("none of its subjects is copied")
		return nil
	}
	s.mapFilters()
	target := &s.pairs[0].target
	switch {
	case s.existing != nil:
		return s.settleExisting(ctx)
	case s.Action == Refuse:
		return nil
	case target.info.Config.SubjectTransform != nil && len(s.Filters) > 0:
		s.Action = Refuse
		s.note("the target transforms subjects, so its filter cannot be mapped")
	case target.info.Config.Retention == js.WorkQueuePolicy:
		oldest := max(target.info.State.FirstSeq, 1)
		s.note("a work queue's consumer starts at its oldest message")
		if err := s.noteRepeats(ctx, oldest); err != nil {
			return err
		}
		s.TargetSeq = oldest
	}
	if c := s.original; c.NumAckPending > 0 {
		s.note("%d messages are not acknowledged; it starts at the oldest, and later ones may be repeated", c.NumAckPending)
	}
	if len(s.pairs) > 1 {
		s.note("several flows carry its messages; it starts at the earliest of their places, and may repeat some of the others'")
	}
	if inUse(s.original) {
		s.note("it is in use at the source: what is handled there from now on will be repeated")
	}
	return nil
}

func inUse(c *js.ConsumerInfo) bool { return c.NumWaiting > 0 || c.PushBound }

func (s *Step) settleExisting(ctx context.Context) error {
	target := &s.pairs[0].target
	done, err := durable.DoneThrough(ctx, target.Stream, target.info, s.existing)
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	s.Filters = slices.DeleteFunc(slices.Clone(jsapi.Filters(s.existing)), func(f string) bool { return f == ">" })
	passes := false // whether going to TargetSeq would pass any message
	for _, filter := range jsapi.Filters(s.existing) {
		next, err := target.Next(ctx, filter, done+1)
		if err != nil {
			return fmt.Errorf("target: %w", err)
		}
		passes = passes || next != nil && next.Position.Seq < s.TargetSeq
	}
	switch {
	case s.Action == Refuse:
		return nil
	case !passes && done+1 > s.TargetSeq:
		s.note("it has moved on at the target")
	case !passes:
		s.note("it is in place")
	case inUse(s.existing):
		s.note("it is in use at the target, and behind its place there, %d", s.TargetSeq)
	case target.info.Config.Retention != js.LimitsPolicy:
		s.note("it is behind its place, %d, and moving it would take messages off the target", s.TargetSeq)
	default:
		s.Action = Advance
		return nil
	}
	if target.info.Config.Retention != js.LimitsPolicy {
		if err := s.noteRepeats(ctx, done+1); err != nil {
			return err
		}
	}
	s.Action, s.TargetSeq = Keep, done+1
	return nil
}
