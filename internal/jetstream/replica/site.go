package replica

import (
	"cmp"
	"context"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// host is a replica's place on the target, and the source's settings that it is to have.
type host struct {
	api  jsapi.Stream
	flow *config.Flow
	// state holds the settings, and settings is those decoded.
	state    State
	settings js.StreamConfig
}

// existing is a stream that has been found to be a replica.
type existing struct {
	*jsapi.Described
	state State
}

// adopt takes the settings from a source.
func (h *host) adopt(source *jsapi.Described) error {
	return h.setState(State{Phase: Standby, Source: provenance.StreamID(source.Config.Name, source.Created), Settings: SettingsOf(source)})
}

func (h *host) setState(state State) (err error) {
	h.state = state
	h.settings, err = state.Settings.Decode()
	return err
}

// siteFor is what the target is asked for first. found is nil for a replica that is yet to be made.
func (h *host) siteFor(found *existing) Site {
	conn, asked := h.api.Conn, h.flow.TargetReplicas
	site := Site{Replicas: cmp.Or(asked, h.settings.Replicas, 1), Batches: !conn.OlderThan(2, 14)}
	if asked == 0 && conn.Lone() {
		site.Replicas = 1
	}
	if conn.OlderThan(2, 12) {
		site.MaxConsumers = cmp.Or(h.settings.MaxConsumers, -1)
	}
	if found == nil {
		return site
	}
	if site.MaxConsumers != 0 {
		site.MaxConsumers = cmp.Or(found.Config.MaxConsumers, -1)
	}
	site.Placement, site.NeedsMaxBytes, site.AllowsTTL = found.Raw["placement"], found.Config.MaxBytes > 0, found.Config.AllowMsgTTL
	sourceIsAsBefore := string(found.state.Settings["num_replicas"]) == string(h.state.Settings["num_replicas"])
	if asked == 0 && sourceIsAsBefore {
		site.Replicas = found.Config.Replicas
	}
	return site
}

// yielding calls try until the target accepts the site, or refuses it for a reason that nothing can be done about.
func (h *host) yielding(ctx context.Context, site Site, try func(Site) error) error {
	mayChooseReplicas, triedTiers := h.flow.TargetReplicas == 0, false
	for {
		err := try(site)
		tooFewServers := jsapi.Is(err, jsapi.NoReplicas) || jsapi.Is(err, jsapi.NoPeers) && h.api.Conn.FewerServersThan(site.Replicas)
		limit, _ := jsapi.WindowLimit(err)
		switch {
		case tooFewServers && mayChooseReplicas && site.Replicas > 1:
			site.Replicas--
		case jsapi.Is(err, jsapi.NoTier) && mayChooseReplicas && !triedTiers:
			account, unseen := jsapi.Account(ctx, h.api.Conn)
			if unseen != nil {
				return fmt.Errorf("%w; set target_replicas, since the account's tiers cannot be seen: %w", err, unseen)
			}
			site.Replicas, triedTiers = jsapi.NearestTier(account, site.Replicas), true
		case jsapi.Is(err, jsapi.UnknownField) && site.Batches:
			site.Batches = false
		case jsapi.Is(err, jsapi.MaxBytesRequired) && !site.NeedsMaxBytes && h.settings.MaxBytes > 0:
			site.NeedsMaxBytes = true
		case limit > 0 && site.Window != limit:
			site.Window = limit
		default:
			return err
		}
	}
}
