package plan

import (
	"slices"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

func anySource(t *rapid.T, flow *config.Flow) Source {
	limit := func(name string) int64 { return rapid.SampledFrom([]int64{-1, 10, 5000, 1 << 30}).Draw(t, name) }
	flag := func(name string) bool { return rapid.Bool().Draw(t, name) }
	cfg := js.StreamConfig{
		Name: "ORDERS", Subjects: rapid.SampledFrom([][]string{{"a.>"}, {"a.*", "b"}, {"c.d"}}).Draw(t, "subjects"),
		MaxMsgs: limit("max_msgs"), MaxBytes: limit("max_bytes"), MaxMsgsPerSubject: limit("max_msgs_per_subject"), MaxMsgSize: int32(limit("max_msg_size")),
		MaxAge:      time.Duration(max(limit("max_age"), 0)) * time.Second,
		Discard:     rapid.SampledFrom([]js.DiscardPolicy{js.DiscardOld, js.DiscardNew}).Draw(t, "discard"),
		AllowDirect: flag("allow_direct"), AllowMsgTTL: flag("allow_msg_ttl"), AllowRollup: flag("allow_rollup_hdrs"),
	}
	return Source{Info: &js.StreamInfo{Config: cfg}, Flow: flow}
}

func TestFollowingNarrowsNothingLeavesNothingNarrowAndSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		flow := &config.Flow{Stream: "ORDERS", TargetStream: "ORDERS"}
		from := anySource(t, flow)
		target := from.Config(true)
		target.Subjects = from.Info.Config.Subjects
		target = WithRecord(target, &from.Info.Config)
		if drift := from.Drift(&target); len(drift) > 0 {
			t.Fatalf("a new target differs: %v", drift)
		}

		for range 3 {
			followed := from.Digest()
			from = anySource(t, flow)
			was, source := target, &from.Info.Config
			target = from.Follow(target, followed)
			for _, s := range settings() {
				narrow := s.carry == whenWider && s.bound(&target) < max(s.bound(&was), s.bound(source))
				forbidden := s.carry == whenAllowed && !s.in(&target).Bool() && (s.in(&was).Bool() || s.in(source).Bool())
				if narrow || forbidden {
					t.Fatalf("%s was %s and is %s, with %s at the source", s.name, s.show(&was), s.show(&target), s.show(source))
				}
			}
			for _, pattern := range slices.Concat(was.Subjects, source.Subjects) {
				if !covered(target.Subjects, pattern) {
					t.Fatalf("%v do not cover %s", target.Subjects, pattern)
				}
			}
			if again := jsapi.Differing(target, from.Follow(target, from.Digest())); len(again) > 0 {
				t.Fatalf("following again changes %v", again)
			}
		}
	})
}
