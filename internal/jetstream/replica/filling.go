package replica

import (
	"context"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// needsRefill reports whether a replica is incomplete, or is of a kind that only a whole fill brings up to date.
func (w *writer) needsRefill(found *existing) bool {
	held, source := &found.State, &w.from.info.State
	isBehind := held.LastSeq != source.LastSeq || held.Msgs != source.Msgs
	return found.state.Phase == Filling || w.env.Once && w.from.isUnfollowed && isBehind
}

// fillWhole makes the replica, in place of old if that is not nil.
func (w *writer) fillWhole(ctx context.Context, old *existing) (*existing, error) {
	site := w.siteFor(old)
	var made *jsapi.Described
	err := w.yielding(&site, func() error {
		cfg, err := StandbyConfig(w.state, site, newEpoch())
		if err == nil {
			made, err = w.api.CreateRaw(ctx, cfg)
		}
		return err
	})
	return &existing{made, w.state}, err
}
