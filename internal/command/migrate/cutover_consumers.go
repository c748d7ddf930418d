package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Action is what a cutover does about one consumer or stream.
type Action string

// The actions of a cutover.
const (
	Create  Action = "create"
	Advance Action = "advance" // it is on the target, behind its place at the source
	Update  Action = "update"  // it is on the target with other settings, and perhaps behind
	Keep    Action = "keep"    // it is on the target, and stays as it is
	Skip    Action = "skip"    // it has no business on the target
	Refuse  Action = "refuse"  // it would repeat or miss messages, and so is left out

	HandOver Action = "hand over" // the stream gets the settings that its applications declare
	Wait     Action = "wait"      // it would be handed over, but a flow may be writing to it
)

// Remarks are what a plan says of a consumer or a stream. A warning is what may stop an application, or surprise it.
type Remarks struct {
	Notes    []string `json:"notes,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (r *Remarks) note(format string, args ...any) { r.Notes = appendNew(r.Notes, format, args...) }

func (r *Remarks) warn(format string, args ...any) {
	r.Warnings = appendNew(r.Warnings, format, args...)
}

func appendNew(texts []string, format string, args ...any) []string {
	if text := fmt.Sprintf(format, args...); !slices.Contains(texts, text) {
		return append(texts, text)
	}
	return texts
}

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
	Remarks
	// Done says that the action has been taken.
	Done bool `json:"done"`

	*route
	// existing is its namesake on the target, or nil.
	original, existing *js.ConsumerInfo
	// wholeOriginal and wholeExisting are the same two, with their raw configurations.
	wholeOriginal, wholeExisting *jsapi.WholeConsumer
	move                         consumers.Move
}

// Changes reports whether applying the step does anything.
func (s *Step) Changes() bool { return s.Action == Create || s.Action == Advance || s.Action == Update }

// onTarget names the consumer among those of every target.
func (s *Step) onTarget() [2]string { return [2]string{s.pairs[0].targetID, s.Consumer} }

func (s *Step) refuse(format string, args ...any) {
	s.Action = Refuse
	s.note(format, args...)
}

func (j *Job) planConsumers(ctx context.Context, c *Cutover, routes []*route) []*Step {
	byRoute := make([][]*Step, len(routes))
	_ = each(atOnce, len(routes), func(i int) (err error) {
		r := routes[i]
		byRoute[i], err = j.planRoute(ctx, c, r)
		c.fail(nameOf(&r.pairs[0].flow).String(), err)
		j.done.Add(uint64(len(r.pairs)))
		return nil
	})
	steps := slices.Concat(byRoute...)
	refuseNamesakes(steps)
	return steps
}

// refuseNamesakes catches consumers of two sources that would become one.
func refuseNamesakes(plan []*Step) {
	claimed := map[[2]string]*Step{}
	for _, s := range plan {
		if s.existing != nil || s.Action == Skip {
			continue
		}
		if other := claimed[s.onTarget()]; other != nil {
			const clash = "stream %s has a consumer of this name too, and both are copied to %s"
			s.refuse(clash, other.Stream, s.TargetStream)
			other.refuse(clash, s.Stream, s.TargetStream)
		}
		claimed[s.onTarget()] = s
	}
}

// planRoute gives no step if it fails.
func (j *Job) planRoute(ctx context.Context, c *Cutover, r *route) ([]*Step, error) {
	release, err := r.pairs[0].reserve(ctx, c.reads)
	if err != nil {
		return nil, err
	}
	defer release()
	all, onTarget, err := r.listSteps(ctx)
	if err != nil {
		return nil, err
	}
	only := c.options.Only
	steps := slices.DeleteFunc(slices.Clone(all), func(s *Step) bool { return len(only) > 0 && !slices.Contains(only, s.Consumer) })
	for _, p := range r.pairs {
		carried := slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return len(p.carries(s.original)) == 0 })
		if len(carried) == 0 {
			continue
		}
		// The consumers may have moved since the streams were asked about.
		if err := errors.Join(p.target.refresh(ctx), p.source.refresh(ctx)); err != nil {
			return nil, err
		}
		if err := p.translate(ctx, carried, onTarget); err != nil {
			return nil, err
		}
	}
	if err := each(reading, len(steps), func(i int) error { return steps[i].settle(ctx) }); err != nil {
		return nil, err
	}
	r.holdForMissing(all)
	if err := j.noteSchedules(ctx, r.pairs[0], steps); err != nil {
		return nil, err
	}
	return steps, nil
}

// listSteps starts a step for each application's durable at the source, and gives all the target's consumers.
func (r *route) listSteps(ctx context.Context) (steps []*Step, onTarget []*js.ConsumerInfo, err error) {
	source, target := &r.pairs[0].source, &r.pairs[0].target
	originals, err := source.WholeConsumers(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("source: listing consumers: %w", err)
	}
	existing, err := target.WholeConsumers(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("target: listing consumers: %w", err)
	}
	namesakes := map[string]*jsapi.WholeConsumer{}
	for _, c := range existing {
		namesakes[c.Name] = c
		onTarget = append(onTarget, &c.ConsumerInfo)
	}
	slices.SortFunc(originals, func(a, b *jsapi.WholeConsumer) int { return cmp.Compare(a.Name, b.Name) })
	for _, c := range originals {
		if !consumers.IsApplications(c) {
			continue
		}
		done, err := durable.DoneThrough(ctx, source.Stream, source.info, &c.ConsumerInfo)
		if err != nil {
			return nil, nil, fmt.Errorf("source: %w", err)
		}
		s := &Step{
			Stream: source.Name, TargetStream: target.Name, Consumer: c.Name, Action: Skip, SourceSeq: done + 1,
			route: r, original: &c.ConsumerInfo, wholeOriginal: c, wholeExisting: namesakes[c.Name],
		}
		if s.wholeExisting != nil {
			s.existing = &s.wholeExisting.ConsumerInfo
		}
		steps = append(steps, s)
	}
	return steps, onTarget, nil
}

// holdForMissing moves no consumer of an interest stream while another is missing, whose messages the stream would drop.
func (r *route) holdForMissing(steps []*Step) {
	missing := slices.IndexFunc(steps, func(s *Step) bool {
		carried := slices.ContainsFunc(r.pairs, func(p *pair) bool { return len(p.carries(s.original)) > 0 })
		return carried && s.existing == nil && s.Action != Create
	})
	if missing < 0 || r.pairs[0].target.info.Config.Retention != js.InterestPolicy {
		return
	}
	for _, s := range steps {
		if s.Action == Advance || s.Action == Update {
			s.refuse("the target would drop messages that consumer %s needs, which is not there yet", steps[missing].Consumer)
		}
	}
}

// carries gives those of a consumer's filters that the flow copies messages of.
func (p *pair) carries(c *js.ConsumerInfo) []string {
	return slices.DeleteFunc(slices.Clone(jsapi.Filters(c)), func(filter string) bool {
		return !subjects.Overlap(filter, cmp.Or(p.flow.FilterSubject, ">"))
	})
}
