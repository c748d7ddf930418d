package replica

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// siteFor is what the target is asked for first. found is nil for a replica that is yet to be made.
func (w *writer) siteFor(found *existing) Site {
	conn, asked := w.api.Conn, w.env.Flow.TargetReplicas
	site := Site{Replicas: cmp.Or(asked, w.settings.Replicas, 1), Batches: !conn.OlderThan(2, 14)}
	if asked == 0 && conn.Lone() {
		site.Replicas = 1
	}
	if found == nil {
		return site
	}
	site.Placement, site.NeedsMaxBytes, site.AllowsTTL = found.Raw["placement"], found.Config.MaxBytes > 0, found.Config.AllowMsgTTL
	sourceIsAsBefore := string(found.state.Settings["num_replicas"]) == string(w.state.Settings["num_replicas"])
	if asked == 0 && sourceIsAsBefore {
		site.Replicas = found.Config.Replicas
	}
	return site
}

// yielding calls try until the target accepts the site, or refuses it for a reason that nothing can be done about.
func (w *writer) yielding(site *Site, try func() error) error {
	mayChooseReplicas, triedTiers := w.env.Flow.TargetReplicas == 0, false
	for {
		err := try()
		tooFewServers := jsapi.Is(err, jsapi.NoReplicas) || jsapi.Is(err, jsapi.NoPeers) && w.api.Conn.FewerServersThan(site.Replicas)
		switch limit := windowLimitIn(err); {
		case tooFewServers && mayChooseReplicas && site.Replicas > 1:
			site.Replicas--
		case jsapi.Is(err, jsapi.NoTier) && mayChooseReplicas && !triedTiers:
			site.Replicas, triedTiers = otherTier(site.Replicas), true
		case jsapi.Is(err, jsapi.UnknownField) && site.Batches:
			site.Batches = false
		case jsapi.Is(err, jsapi.MaxBytesRequired) && !site.NeedsMaxBytes && w.settings.MaxBytes > 0:
			site.NeedsMaxBytes = true
		case limit > 0 && site.Window != limit:
			site.Window = limit
		default:
			return err
		}
	}
}

func otherTier(replicas int) int {
	if replicas == 3 {
		return 1
	}
	return 3
}

// windowLimitIn gives the server's limit on the duplicate window, which only its refusal tells, or 0.
func windowLimitIn(err error) time.Duration {
	if err == nil {
		return 0
	}
	_, rest, _ := strings.Cut(err.Error(), "server limit of ")
	text, _, _ := strings.Cut(rest, " ")
	limit, _ := time.ParseDuration(text)
	return limit
}

// differences words how a replica falls short of a source with these settings.
func differences(source, replica *js.StreamConfig) (found []string) {
	if kind := Unfollowed(source); kind != "" {
		found = append(found, fmt.Sprintf("the source %s, so it is filled again whole at a promotion, and not followed; %s", kind, lacksAtFailover(source)))
	}
	if source.Replicas != replica.Replicas {
		found = append(found, fmt.Sprintf("num_replicas is %d, and the source's is %d; an application that declares the stream has to ask for %[1]d",
			replica.Replicas, source.Replicas))
	}
	if replica.Duplicates < source.Duplicates {
		found = append(found, fmt.Sprintf("duplicate_window is %v, and the source's is %v; a publisher's retry that comes later than that is stored twice",
			replica.Duplicates, source.Duplicates))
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
