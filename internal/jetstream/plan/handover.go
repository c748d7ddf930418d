package plan

import (
	"cmp"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// HandOver gives the configuration with which a target is left to its applications, so that they can
// declare it as they did the source, and the settings that will still differ. No message is removed.
//
// source is nil if it cannot be reached. made is as [Made] says: any other
// stream only loses an allow_batched that a flow has turned on.
func HandOver(target *js.StreamInfo, source *js.StreamConfig, flow *config.Flow, made bool) (js.StreamConfig, []Difference) {
	h := handOver{target: target, flow: flow, wanted: Declared(cmp.Or(source, &target.Config))}
	if !mapsSubjects(flow) && h.wanted.Mirror == nil {
		h.wanted.Subjects = slices.Clone(h.wanted.Subjects)
		for i, pattern := range h.wanted.Subjects {
			h.wanted.Subjects[i] = Mapping(flow).Apply(pattern) // a bucket may have another name
		}
	}

	cfg := WithoutBatches(target.Config)
	var left []Difference
	for _, s := range settings() {
		if s.same(&cfg, &h.wanted) {
			continue
		}
		obstacle := "sr did not make the stream"
		if made {
			obstacle = h.obstacle(s)
		}
		if obstacle == "" {
			s.give(&cfg, &h.wanted)
		} else {
			left = append(left, s.difference(&cfg, &h.wanted, obstacle, "declare the stream with the target's value, or change the stream"))
		}
	}

	if source == nil && Marked(&target.Config) && recordOf(&target.Config).Stream == "" {
		left = append(left, Difference{
			Setting: "all", Detail: "the source cannot be reached, and the target has no record of its settings",
			Remedy: "compare the target with what the applications declare, above all max_bytes, max_age, discard and retention",
		})
	}
	if made && h.wanted.AllowMsgSchedules {
		left = append(left, inertSchedules())
	}
	return cfg, left
}

func mapsSubjects(flow *config.Flow) bool {
	return flow.TargetSubjectPrefix != "" || flow.TargetSubjectRemove != ""
}

type handOver struct {
	target *js.StreamInfo
	wanted js.StreamConfig
	flow   *config.Flow
}

// obstacle says why the target cannot be given the source's value, or is "".
func (h *handOver) obstacle(s setting) string {
	has := &h.target.Config
	switch override := overrideOf(s, h.flow); {
	case override != "":
		return "the flow has " + override
	case s.carry == never, s.name == "storage", s.name == "num_replicas":
		return cmp.Or(s.effect, "sr does not copy it")
	case s.permanent && s.in(has).Bool():
		return "the server does not let it be turned off"
	case s.name == "retention" && (has.Retention == js.WorkQueuePolicy || h.wanted.Retention == js.WorkQueuePolicy):
		return "the server does not change it to or from workqueue"
	case h.removes(s):
		return "the source's value could remove messages"
	}

	switch s.name {
	case "max_msgs", "max_bytes", "max_msgs_per_subject", "discard", "discard_new_per_subject":
		if h.staysUndrained() && (s.carry != whenWider || s.bound(&h.wanted) < s.bound(has)) {
			return "the source's value is for a queue, and consumers do not empty the target"
		}
	case "max_consumers":
		if s.bound(&h.wanted) < int64(h.target.State.Consumers) {
			return "the target has more consumers than that"
		}
		if jsapi.Level(h.target) == 0 {
			return "a 2.10 server does not let it be changed"
		}
	case "subjects", "subject_transform", "republish":
		return h.subjectsObstacle()
	}
	return ""
}

// overrideOf names the flow's setting that takes the place of the source's value, or is "".
func overrideOf(s setting, flow *config.Flow) string {
	switch {
	case s.name == "max_age" && flow.TargetMaxAge != 0:
		return "target_max_age"
	case s.name == "max_bytes" && flow.TargetMaxBytes != 0:
		return "target_max_bytes"
	case s.name == "num_replicas" && flow.TargetReplicas != 0:
		return "target_replicas"
	case s.name == "retention" && flow.TargetRetention != "":
		return "target_retention"
	case s.isAboutSubjects() && flow.TargetSubjectPrefix != "":
		return "target_subject_prefix"
	case s.isAboutSubjects() && flow.TargetSubjectRemove != "":
		return "target_subject_remove"
	}
	return ""
}

// removes reports whether the source's value could take a message from the target as it is now.
func (h *handOver) removes(s setting) bool {
	state := &h.target.State
	if state.Msgs == 0 && s.name != "first_seq" || s.carry == whenWider && s.bound(&h.wanted) >= s.bound(&h.target.Config) {
		return false
	}
	switch s.name {
	case "max_msgs":
		return int64(state.Msgs) > h.wanted.MaxMsgs
	case "max_bytes":
		return int64(state.Bytes) > h.wanted.MaxBytes
	case "max_msgs_per_subject": // at worst, all subjects but one have a single message
		return int64(state.Msgs-state.NumSubjects)+1 > h.wanted.MaxMsgsPerSubject
	case "max_age": // with time for the update to arrive
		return h.target.TimeStamp.Sub(state.FirstTime) > h.wanted.MaxAge/10*9
	case "first_seq": // a server that restarts purges what is below it
		return h.wanted.FirstSeq > max(state.FirstSeq, 1)
	case "retention":
		return h.wanted.Retention != js.LimitsPolicy
	}
	return false
}

// staysUndrained reports whether the source is a queue and the target will not be one.
func (h *handOver) staysUndrained() bool {
	unqueued := h.wanted.Retention != js.LimitsPolicy && h.target.Config.Retention == js.LimitsPolicy
	return unqueued && h.obstacle(setting{name: "retention", carry: atHandOver}) != ""
}

// subjectsObstacle is for the settings that only make sense together with the source's subjects.
func (h *handOver) subjectsObstacle() string {
	stored := ownSubjects(&h.wanted)
	uncovered := func(pattern string) bool { return !covered(slices.Concat(stored, h.wanted.Subjects), pattern) }
	transform := h.wanted.SubjectTransform
	switch {
	case len(h.wanted.Subjects) == 0, h.wanted.NoAck, slices.ContainsFunc(h.target.Config.Subjects, uncovered):
		return "the target listens on subjects that the source does not, and they may be in use"
	case transform != nil && Overlap(stored, []string{cmp.Or(transform.Source, ">")}):
		return "a flow that starts again would have its copies transformed a second time"
	}
	return ""
}

// covered reports whether one of the patterns matches all that pattern does.
func covered(patterns []string, pattern string) bool {
	return slices.ContainsFunc(patterns, func(s string) bool { return subjects.Covers(s, pattern) })
}
