package replica

import (
	"fmt"
	"reflect"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// differences are the ways in which a standby with this configuration would fall short of its source.
func (h *host) differences(replica *js.StreamConfig) (found []plan.Difference) {
	source := &h.settings
	if kind := Unfollowed(source); kind != "" {
		detail := fmt.Sprintf("the source %s, so it is not followed, and is filled again whole at a promotion; %s", kind, lacksAtFailover(source))
		found = append(found, plan.Difference{Setting: "kind", Detail: detail, Remedy: "run sr copy as often as you need"})
	}
	for _, feature := range []struct {
		setting string
		isUsed  bool
		since   int
	}{
		{"allow_msg_ttl", source.AllowMsgTTL, 11},
		{"allow_atomic", source.AllowAtomicPublish, 12},
		{"allow_msg_counter", source.AllowMsgCounter, 12},
		{"allow_msg_schedules", source.AllowMsgSchedules, 12},
		{"allow_batched", source.AllowBatchPublish, 14},
	} {
		if feature.isUsed && h.api.Conn.OlderThan(2, feature.since) {
			detail := fmt.Sprintf("the target's server does not have %s, so applications that use it would fail after a promotion", feature.setting)
			found = append(found, plan.Difference{Setting: feature.setting, Detail: detail, Remedy: fmt.Sprintf("upgrade it to 2.%d", feature.since)})
		}
	}
	return append(found, targetsOwn(source, replica)...)
}

// targetsOwn are the differences in the settings that the target decides.
func targetsOwn(source, replica *js.StreamConfig) (found []plan.Difference) {
	add := func(setting, format string, args ...any) {
		found = append(found, plan.Difference{Setting: setting, Detail: setting + " is " + fmt.Sprintf(format, args...)})
	}
	if source.Replicas != replica.Replicas {
		add("num_replicas", "%d, and the source's is %d; an application that declares the stream has to ask for %[1]d", replica.Replicas, source.Replicas)
	}
	if replica.Duplicates < source.Duplicates {
		add("duplicate_window", "%v, and the source's is %v; a publisher's retry that comes later than that is stored twice", replica.Duplicates, source.Duplicates)
	}
	if !reflect.DeepEqual(source.Placement, replica.Placement) {
		add("placement", "the target's own; an application that declares the stream has to leave the source's out")
	}
	return found
}

// otherwiseDiffering names the settings in which two configurations differ, apart from those that the target decides.
func otherwiseDiffering(a, b js.StreamConfig) []string {
	return slices.DeleteFunc(jsapi.Differing(a, b), func(setting string) bool {
		return setting == "num_replicas" || setting == "duplicate_window" || setting == "placement"
	})
}

// NotAsPromoted names the settings in which a stream is not what the promotion of the source's replica would have given.
func NotAsPromoted(source, stream *jsapi.Described) []string {
	return slices.DeleteFunc(otherwiseDiffering(source.Config, stream.Config), func(setting string) bool { return setting == "allow_batched" })
}

// Differences words how a promoted stream falls short of its source.
func (p *Promotion) Differences(promoted *js.StreamConfig) (found []string) {
	for _, d := range targetsOwn(&p.settings, promoted) {
		found = append(found, d.Detail)
	}
	if p.settings.Mirror != nil && promoted.Mirror == nil {
		return append(found, "it is no longer a mirror, since only a new stream can be one; delete it, and make the mirror again")
	}
	for _, setting := range otherwiseDiffering(p.settings, *promoted) {
		found = append(found, fmt.Sprintf("%s is not the source's, since the target has no room for it or does not know it", setting))
	}
	return found
}

func lacksAtFailover(source *js.StreamConfig) string {
	if source.Mirror != nil || len(source.Sources) > 0 {
		return "a sudden failover would lack what has been published to it since the last fill, and what its origins no longer hold"
	}
	return "a sudden failover would lack all that has been stored since the last fill"
}

// CheckOverlap fails if another stream has subjects that a replica needs, now or once it is promoted.
func CheckOverlap(name string, needed []string, streams []*js.StreamInfo) error {
	for _, other := range streams {
		if other.Config.Name != name && plan.Overlap(other.Config.Subjects, needed) {
			return fmt.Errorf("its subjects %v overlap those of the target's stream %s, %v", needed, other.Config.Name, other.Config.Subjects)
		}
	}
	return nil
}
