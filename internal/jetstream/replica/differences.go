package replica

import (
	"fmt"
	"reflect"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// differences words how a replica falls short of a source with these settings.
func differences(source, replica *js.StreamConfig) (found []string) {
	if kind := Unfollowed(source); kind != "" {
		found = append(found, fmt.Sprintf("the source %s, so it is filled again whole at a promotion, and not followed; %s", kind, lacksAtFailover(source)))
	}
	return append(found, settingsThatDiffer(source, replica)...)
}

// settingsThatDiffer are those that a promotion cannot make the source's.
func settingsThatDiffer(source, replica *js.StreamConfig) (found []string) {
	if source.Replicas != replica.Replicas {
		found = append(found, fmt.Sprintf("num_replicas is %d, and the source's is %d; an application that declares the stream has to ask for %[1]d",
			replica.Replicas, source.Replicas))
	}
	if replica.Duplicates < source.Duplicates {
		found = append(found, fmt.Sprintf("duplicate_window is %v, and the source's is %v; a publisher's retry that comes later than that is stored twice",
			replica.Duplicates, source.Duplicates))
	}
	if !reflect.DeepEqual(source.Placement, replica.Placement) {
		found = append(found, "placement is the target's own; an application that declares the stream has to leave the source's out")
	}
	if source.AllowMsgTTL && !replica.AllowMsgTTL {
		found = append(found, "allow_msg_ttl is unknown to the target's server, so messages with a TTL would not expire after a promotion")
	}
	return found
}

func lacksAtFailover(source *js.StreamConfig) string {
	if source.Mirror != nil || len(source.Sources) > 0 {
		return "a sudden failover would lack what has been published to it since the last fill, and what its origins no longer hold"
	}
	return "a sudden failover would lack all that has been stored since the last fill"
}

// NotAsPromoted names the settings in which a stream is not what the promotion of the source's replica would have given.
func NotAsPromoted(source, stream *jsapi.Described) []string {
	targetsOwn := []string{"num_replicas", "placement", "duplicate_window", "allow_batched", "allow_msg_ttl"}
	return slices.DeleteFunc(jsapi.Differing(source.Config, stream.Config), func(setting string) bool { return slices.Contains(targetsOwn, setting) })
}

// CheckOverlap fails if another stream has subjects that a replica will need once it is promoted.
func CheckOverlap(name string, needed []string, streams []*js.StreamInfo) error {
	for _, other := range streams {
		if other.Config.Name != name && plan.Overlap(other.Config.Subjects, needed) {
			return fmt.Errorf("its subjects %v overlap those of the target's stream %s, %v, so it cannot be promoted", needed, other.Config.Name, other.Config.Subjects)
		}
	}
	return nil
}
