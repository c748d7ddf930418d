package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// settle decides the action, once every flow has had its say on the position.
func (s *Step) settle(ctx context.Context) (err error) {
	if s.Action == Skip {
		s.note("none of its subjects is copied")
		return nil
	}
	s.mapFilters()
	switch {
	case s.Action == Refuse:
	case s.existing == nil:
		err = s.settleNew(ctx)
	default:
		err = s.settleExisting(ctx)
	}
	if err != nil {
		return fmt.Errorf("target: consumer %s: %w", s.Consumer, err)
	}
	return nil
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
	s.Filters = subjects.Mapping{}.Patterns(s.Filters)
	if !whole && len(s.pairs) == 1 {
		s.note("the target has only those of its messages that match %s", s.pairs[0].flow.FilterSubject)
	}
}

// settings are the original's, but for its filters, what describes the source's cluster, and the pause for the move.
func (s *Step) settings() consumers.Settings {
	p := s.pairs[0]
	settings, warning := consumers.SettingsOf(s.wholeOriginal).Without("pause_until").FitReplicas(&p.source.info.Config, &p.target.info.Config)
	if warning != "" {
		s.warn("%s", warning)
	}
	if len(s.Filters) == 0 || sameSubjects(s.Filters, jsapi.Filters(s.original)) {
		return settings
	}
	return settings.WithFilters(s.Filters)
}

// sameSubjects reports whether each of two lists of filters covers the other.
func sameSubjects(a, b []string) bool { return coversAll(a, b) && coversAll(b, a) }

func coversAll(filters, others []string) bool {
	return !slices.ContainsFunc(others, func(other string) bool {
		return !slices.ContainsFunc(filters, func(filter string) bool { return subjects.Covers(filter, other) })
	})
}

func (s *Step) placer() *consumers.Placer {
	source, target := &s.pairs[0].source, &s.pairs[0].target
	// An ack names no domain. Over a leaf node it would reach the source's consumer too, whose sequences are others.
	acksMayCross := source.Name == target.Name && source.Conn.Domain() != target.Conn.Domain()
	return &consumers.Placer{Stream: target.Stream, Info: target.info, NoReading: acksMayCross}
}

// planMove finds how the consumer gets to TargetSeq with some settings.
func (s *Step) planMove(ctx context.Context, settings consumers.Settings) (err error) {
	goal := consumers.Goal{Settings: settings, Done: max(s.TargetSeq, 1) - 1}
	if s.existing != nil {
		goal.Delivered = s.existing.Delivered.Stream
	}
	s.move, err = s.placer().Plan(ctx, goal, s.wholeExisting)
	if s.move.Warning != "" {
		s.warn("%s", s.move.Warning)
	}
	return err
}

func (s *Step) transformsFilters() bool {
	p := s.pairs[0]
	transform := p.target.info.Config.SubjectTransform
	if transform == nil || len(s.Filters) == 0 {
		return false
	}
	// A target that has been handed over has the source's transform, which the copies have been through.
	original := p.source.info.Config.SubjectTransform
	return original == nil || *original != *transform
}

func (s *Step) settleNew(ctx context.Context) error {
	if s.transformsFilters() {
		s.refuse("the target transforms subjects, so its filter cannot be mapped")
		return nil
	}
	if err := s.startQueueAtOldest(ctx); err != nil {
		return err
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
	return s.planMove(ctx, s.settings())
}

// startQueueAtOldest keeps a work queue's consumer from passing a job, which would delete it.
func (s *Step) startQueueAtOldest(ctx context.Context) error {
	target := s.pairs[0].target.info
	if target.Config.Retention != js.WorkQueuePolicy {
		return nil
	}
	oldest := max(target.State.FirstSeq, 1)
	s.note("a work queue's consumer starts at its oldest message")
	err := s.noteRepeats(ctx, oldest)
	s.TargetSeq = oldest
	return err
}

func inUse(c *js.ConsumerInfo) bool { return c.NumWaiting > 0 || c.PushBound }

// standing is how a consumer on the target stands to its place there.
type standing struct {
	done uint64
	// behind says that it has messages before its place, and movedOn that it has had one from there on.
	behind, movedOn bool
}

func (s *Step) standing(ctx context.Context) (at standing, err error) {
	target, place := &s.pairs[0].target, max(s.TargetSeq, 1)-1
	at.done, err = durable.DoneThrough(ctx, target.Stream, target.info, s.existing)
	switch {
	case err != nil:
	case at.done < place:
		at.behind, err = s.placer().SelectsAny(ctx, &s.existing.Config, at.done, place)
	case at.done > place && target.info.Config.Retention != js.LimitsPolicy: // what it has had is gone
		at.movedOn = s.existing.Delivered.Consumer > 0
	case at.done > place:
		at.movedOn, err = s.placer().SelectsAny(ctx, &s.existing.Config, place, at.done)
	}
	return at, err
}

func (s *Step) settleExisting(ctx context.Context) error {
	at, err := s.standing(ctx)
	if err != nil {
		return err
	}
	has := consumers.SettingsOf(s.wholeExisting)
	wanted := s.editable(has, at)
	edited := len(has.Differences(wanted)) > 0
	isWorkQueue := s.pairs[0].target.info.Config.Retention == js.WorkQueuePolicy
	switch {
	case at.movedOn:
		s.note("it has moved on at the target")
	case !at.behind && !edited && len(has.Differences(s.settings())) > 0: // editable has said why
	case !at.behind && !edited:
		s.note("it is in place")
	case inUse(s.existing):
		s.note("it is in use at the target, and behind its place there, %d", s.TargetSeq)
	case isWorkQueue && !edited:
		s.note("it is behind its place, %d, and moving it would take messages off the target", s.TargetSeq)
	default:
		if err := s.planChange(ctx, wanted, at); err != nil || s.Action != Keep {
			return err
		}
	}
	return s.keep(ctx, at.done)
}

// editable gives the settings that a consumer on the target is to have, and warns where those are not the source's.
func (s *Step) editable(has consumers.Settings, at standing) consumers.Settings {
	original := s.settings()
	wanted, why := original, ""
	switch {
	case at.movedOn || inUse(s.existing):
		wanted, why = has, "it is used at the target"
	case s.fanIn || s.transformsFilters() || s.servesOthers():
		wanted, why = has, "it may serve other flows' messages too"
	case s.original.Config.DeliverPolicy == js.DeliverByStartSequencePolicy: // in a failback, that may be one that sr gave it
		wanted, why = original.StartingLike(has), "the source's start sequence is of another stream"
	}
	if left := wanted.Differences(original); len(left) > 0 {
		s.warn("it differs from the source's in %s, and that stays because %s; an application that declares it may be refused", strings.Join(left, ", "), why)
	}
	return wanted
}

// servesOthers reports whether the source's filters would cut the consumer off from messages that these flows do not bring.
func (s *Step) servesOthers() bool {
	if len(s.Filters) == 0 {
		return false
	}
	var brought []string
	for _, p := range s.pairs {
		selected := []string{cmp.Or(p.flow.FilterSubject, ">")}
		if cfg := &p.source.info.Config; p.flow.FilterSubject == "" && len(cfg.Subjects) > 0 && cfg.SubjectTransform == nil {
			selected = cfg.Subjects
		}
		brought = append(brought, p.mapping.Patterns(selected)...)
	}
	listensOn := s.pairs[0].target.info.Config.Subjects
	for _, filter := range jsapi.Filters(s.existing) {
		dropped := []string{filter}
		if filter == ">" {
			dropped = listensOn
		}
		if !coversAll(slices.Concat(s.Filters, brought), dropped) && plan.Overlap(dropped, listensOn) {
			return true
		}
	}
	return false
}

// planChange sets the action to Advance or Update, or to Keep or Refuse if neither can be done.
func (s *Step) planChange(ctx context.Context, wanted consumers.Settings, at standing) error {
	if err := s.startQueueAtOldest(ctx); err != nil {
		return err
	}
	err := s.planMove(ctx, wanted)
	edits := slices.DeleteFunc(s.move.Edits(), func(field string) bool { return field == "opt_start_seq" })
	switch {
	case errors.Is(err, consumers.ErrStuck):
		s.refuse("%v", err)
	case err != nil:
		return err
	case len(edits) > 0:
		s.Action = Update
		s.note("it gets other values for %s", strings.Join(edits, ", "))
	case at.behind:
		s.Action = Advance
	default:
		s.Action = Keep
	}
	if s.Action == Advance || len(consumers.SettingsOf(s.wholeExisting).Differences(wanted)) == 0 {
		s.Filters = s.existingFilters()
	}
	return nil
}

func (s *Step) existingFilters() []string {
	return slices.DeleteFunc(slices.Clone(jsapi.Filters(s.existing)), func(filter string) bool { return filter == ">" })
}

func (s *Step) keep(ctx context.Context, done uint64) (err error) {
	s.Filters = s.existingFilters()
	if s.pairs[0].target.info.Config.Retention != js.LimitsPolicy {
		err = s.noteRepeats(ctx, done+1)
	}
	s.Action = Keep
	s.TargetSeq = done + 1
	return err
}
