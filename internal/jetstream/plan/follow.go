package plan

import (
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// wanted is what an existing target should have. Only a marked one gets room for headers.
func (from Source) wanted(target *js.StreamConfig) js.StreamConfig {
	flow := *from.Flow
	if target.Retention != js.LimitsPolicy || flow.TargetRetention != "" {
		flow.TargetRetention = strings.ToLower(target.Retention.String())
	}
	from.Flow, from.Tight = &flow, from.Tight || !Marked(target)
	cfg := from.Config(false)
	if !Marked(target) {
		cfg.MaxMsgSize = Declared(&from.Info.Config).MaxMsgSize
	}
	_, cfg.Subjects = Subjects(ownSubjects(&from.Info.Config), &flow)
	return cfg
}

// Digest stands for the settings that a target follows. It has a word for each, which shows whether that was edited.
func (from Source) Digest() string {
	var words []string
	declared := Declared(&from.Info.Config)
	for _, s := range settings() {
		if s.isFollowed() {
			words = append(words, s.word(&declared))
		}
	}
	return strings.Join(words, " ")
}

func (s setting) isFollowed() bool {
	return s.carry >= whenEdited || s.name == "subjects" || s.name == "discard"
}

func (s setting) word(declared *js.StreamConfig) string {
	return provenance.Digest(s.name, s.show(declared))[:4]
}

// Follow gives a target that sr made its source's wider limits, new subjects and newly allowed features.
// It never narrows anything. A target without the mark is its applications' own, so it gets
// only the settings that were edited at the source since [Source.Digest] gave followed.
func (from Source) Follow(target js.StreamConfig, followed string) js.StreamConfig {
	wanted, isFirst := from.wanted(&target), isFirstSource(&target, &from.Info.Config)
	declared, words := Declared(&from.Info.Config), strings.Fields(followed)
	for _, s := range settings() {
		if !s.isFollowed() {
			continue
		}
		edited := !slices.Contains(words, s.word(&declared))
		if !edited && !Marked(&target) {
			continue
		}
		switch {
		case s.name == "subjects":
			if wider := Widen(target.Subjects, wanted.Subjects, ""); wider != nil {
				target.Subjects = wider
			}
		case s.name == "discard": // to discard old messages would remove some
			if isFirst && wanted.Discard == js.DiscardNew && !target.AllowMsgSchedules {
				target.Discard = js.DiscardNew
			}
		case s.name == "metadata":
			// The target may have keys of its own, so none is removed before the hand-over.
			if isFirst {
				for key, value := range withoutKeys(wanted.Metadata, createdKey) {
					target.Metadata = withKey(target.Metadata, key, value)
				}
			}
		case s.name == "max_bytes" && !edited && isAbout(target.MaxBytes, wanted.MaxBytes, from):
		case s.carry == whenEdited && isFirst,
			s.carry == whenWider && s.bound(&wanted) > s.bound(&target),
			s.carry == whenAllowed && s.in(&wanted).Bool():
			s.give(&target, &wanted)
		}
	}
	return WithRecord(target, &from.Info.Config)
}

// WithRoom is [Source.Follow] for a target that the copies are about to fill. One that was handed over is
// taken back if that gives it room for their headers, unless its applications have lowered its max_bytes.
func (from Source) WithRoom(target js.StreamConfig, followed string) js.StreamConfig {
	from.Filling = true
	target = from.Follow(target, followed)
	if Marked(&target) || target.MaxBytes < Declared(&from.Info.Config).MaxBytes {
		return target
	}
	takenBack := TakeBack(target, &from.Info.Config)
	takenBack = from.Follow(takenBack, followed)
	if takenBack.MaxBytes == target.MaxBytes {
		return target
	}
	return takenBack
}

// isAbout keeps a max_bytes from being edited for each small change in the size of the source's messages.
func isAbout(has, wanted int64, from Source) bool {
	return from.Flow.TargetMaxBytes == 0 && has > from.Info.Config.MaxBytes && wanted > 0 && wanted <= has+has/50
}

// Drift gives the limits, subjects and features in which a target is neither as planned nor like its source.
func (from Source) Drift(target *js.StreamConfig) (found []Difference) {
	wanted, source := from.wanted(target), Declared(&from.Info.Config)
	for _, s := range settings() {
		remedy := fmt.Sprintf("edit stream %s at the target", target.Name)
		effect := from.drift(s, target, &wanted, &source)
		if effect == "" {
			continue
		}
		if s.name == "allow_msg_ttl" || s.name == "allow_atomic" {
			remedy += ", and first upgrade its servers if they are older than 2.12"
		}
		if override := overrideOf(s, from.Flow); override != "" && s.name != "subjects" {
			effect += ", and the flow's " + override + " asks for " + s.show(&wanted)
		}
		d := s.difference(target, &source, effect, remedy)
		d.Wider = s.carry == whenWider && s.bound(target) > s.bound(&source)
		found = append(found, d)
	}
	return found
}

// drift is the effect of the target's value, or "" if that will do.
func (from Source) drift(s setting, target, wanted, source *js.StreamConfig) string {
	switch {
	case s.name == "subjects":
		if target.SubjectTransform != nil && s.same(target, source) { // handed over; a flow adds subjects when a copy needs them
			return ""
		}
		if slices.ContainsFunc(wanted.Subjects, func(pattern string) bool { return !covered(target.Subjects, pattern) }) {
			return "the target does not listen on all of " + strings.Join(wanted.Subjects, ", ")
		}
	case s.name == "discard":
		if target.Discard != wanted.Discard && target.Discard != source.Discard && (target.MaxMsgs > 0 || target.MaxBytes > 0) {
			return s.effect
		}
	case s.carry == whenAllowed:
		if s.in(wanted).Bool() && !s.in(target).Bool() {
			return s.effect
		}
	case s.carry == whenWider:
		least, most := min(s.bound(wanted), s.bound(source)), max(s.bound(wanted), s.bound(source))
		if s.name == "max_bytes" && source.MaxBytes > 0 {
			most = max(most, from.mostBytes())
		}
		if s.bound(target) < least {
			return s.effect
		}
		if s.bound(target) > most && s.name != "max_msg_size" {
			return "the target keeps messages that the source drops or refuses"
		}
	}
	return ""
}

// Differences gives all that a target does differently from its source, unless a target_ setting asks for it.
// made is as [Made] says. Whether it listens on the copies' subjects is left to a check of its own.
func (from Source) Differences(target *js.StreamConfig, made bool) []Difference {
	found := slices.DeleteFunc(from.Drift(target), func(d Difference) bool { return d.Setting == "subjects" })
	wanted, source := from.wanted(target), Declared(&from.Info.Config)
	for _, s := range settings() {
		told := slices.ContainsFunc(found, func(d Difference) bool { return d.Setting == s.name })
		asked := overrideOf(s, from.Flow) != "" && !s.isAboutSubjects()
		if told || asked || s.effect == "" || s.same(target, &source) {
			continue
		}
		effect, remedy := s.effect, "make sure that the applications at the target do not depend on it"
		switch {
		case s.carry == whenAllowed, s.name == "max_msg_size", s.name == "max_bytes" && wanted.MaxBytes > 0:
			continue // the target allows more, or has room for headers
		case s.name == "allow_msg_schedules" && target.AllowMsgSchedules:
			continue
		case s.name == "max_age" && s.bound(target) < s.bound(&source):
			effect, remedy = "consumers do not empty the copy of a queue, so its messages expire", "set target_max_age or target_retention"
		case s.carry == whenWider:
			effect, remedy = "the source's limit is on a queue's backlog, and consumers do not empty the copy", "set target_retention"
		case s.name == "retention" && made:
			remedy = "before the target is created, set target_retention: " + s.show(&source)
		case s.name == "num_replicas" && made:
			remedy = "before the target is created, set target_replicas"
		case s.carry == atHandOver && made:
			remedy = "sr cutover gives the target the source's value, where that is safe"
		}
		found = append(found, s.difference(target, &source, effect, remedy))
	}

	if limited := target.MaxMsgs > 0 || target.MaxBytes > 0; limited && target.Discard == js.DiscardOld &&
		source.Retention == js.InterestPolicy && target.Retention == js.LimitsPolicy {
		const detail = "max_msgs and max_bytes count only unacknowledged messages on the source, and all on the target: " +
			"the target can drop messages that the source still holds for a slow consumer"
		found = append(found, Difference{Setting: "retention", Detail: detail, Remedy: "raise them at the source, or set target_retention: interest"})
	}
	if source.AllowAtomicPublish {
		const detail = "the source has allow_atomic, and a reader of the target can see a part of an atomic batch while it is being copied"
		found = append(found, Difference{Setting: "allow_atomic", Detail: detail, Remedy: "after a failover, look for a last batch that is not whole"})
	}
	if source.AllowMsgSchedules {
		found = append(found, inertSchedules())
	}
	return found
}

func inertSchedules() Difference {
	const detail = "the source has allow_msg_schedules, and the copy of a schedule never fires"
	return Difference{Setting: "allow_msg_schedules", Detail: detail, Remedy: "publish the schedules again when the applications have moved"}
}
