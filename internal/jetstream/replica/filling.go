package replica

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/fill"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// abandonedAfter is a little longer than a server keeps a restore open that gets nothing.
const abandonedAfter = 6 * time.Second

// needsRefill reports whether a replica is incomplete, or is of a kind that only a whole fill brings up to date.
func (w *writer) needsRefill(found *existing) bool {
	held, source := &found.State, &w.from.info.State
	isBehind := held.LastSeq != source.LastSeq || held.Msgs != source.Msgs
	return found.state.Phase == Filling || w.env.Once && w.from.isUnfollowed && isBehind
}

// fill makes the replica, in place of old if that is not nil.
func (w *writer) fill(ctx context.Context, old *existing) error {
	if old != nil && old.state.Phase == Filling {
		if err := w.awaitAbandoned(ctx, old); err != nil {
			return err
		}
	}
	site := w.siteFor(old)
	if err := w.discard(ctx, old, w.opts.Fills); err != nil {
		return err
	}

	w.from.startAfter(0)
	job := fill.Job{
		Source: w.from.api, SourceInfo: w.from.info.StreamInfo, Budget: w.opts.Fills, Log: w.env.Logger,
		Progress: func(messages, bytes uint64) {
			w.from.filled.Add(messages)
			w.opts.Observer.Filled(messages, bytes)
		},
	}
	if limit := w.flow.RateLimit; limit.Messages > 0 || limit.Bytes > 0 {
		job.Pace = w.opts.Observer.Pace
	}
	incomplete := w.state
	incomplete.Phase = Filling
	err := w.restore(ctx, job, site, func(site Site) (jsapi.RawConfig, error) { return StandbyConfig(incomplete, site, newEpoch()) })
	if errors.Is(err, fill.ErrNoRestore) && !w.from.isUnfollowed {
		w.env.Logger.Warn("filling the replica by publishing, so its messages will have the times of their arrival", "reason", err)
		err = w.opts.Fills.InTurn(ctx, func() error { return w.createEmpty(ctx, site) })
	}
	return err
}

// awaitAbandoned fails if another process is still filling a stream. A stream that is being restored may show already.
func (w *writer) awaitAbandoned(ctx context.Context, old *existing) error {
	if err := backoff.Sleep(ctx, abandonedAfter); err != nil {
		return err
	}
	now, err := w.api.Inspect(ctx)
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound):
		return connector.ErrReopen
	case err != nil:
		return err
	case now.State.LastSeq != old.State.LastSeq || now.Config.Metadata[stateKey] != old.Config.Metadata[stateKey]:
		return fmt.Errorf("%w: it is filling the replica", connector.ErrRival)
	}
	return nil
}

// discard deletes a replica that is as it was found. old may be nil.
func (h *host) discard(ctx context.Context, old *existing, fills *fill.Budget) error {
	if old == nil {
		return nil
	}
	return fills.InTurn(ctx, func() error { return h.removeIfUnchanged(ctx, old) })
}

func (h *host) removeIfUnchanged(ctx context.Context, old *existing) error {
	now, _, err := (&Claim{Stream: h.api, Now: time.Now}).inspectFreshly(ctx)
	if err != nil {
		return err
	}
	if !now.Created.Equal(old.Created) || now.Config.Metadata[stateKey] != old.Config.Metadata[stateKey] {
		return fmt.Errorf("%w: the replica has changed meanwhile", connector.ErrRival)
	}
	return h.api.Remove(ctx)
}

// restore runs a fill, into a stream with the configuration that configure gives.
func (h *host) restore(ctx context.Context, job fill.Job, site Site, configure func(Site) (jsapi.RawConfig, error)) error {
	job.Target = h.api
	return h.yielding(ctx, site, func(site Site) error {
		raw, err := configure(site)
		if err != nil {
			return err
		}
		cfg, err := raw.Decode()
		if err != nil {
			return err
		}
		job.Config, _ = json.Marshal(raw) // Decode has shown that it can be
		job.Consumer = func(original json.RawMessage) (json.RawMessage, bool) {
			own, _ := consumers.ForReplica(original, &job.SourceInfo.Config, &cfg) // the follower makes one that is left out, or says why not
			return own, own != nil
		}
		return job.Run(ctx)
	})
}

func (h *host) createEmpty(ctx context.Context, site Site) error {
	return h.yielding(ctx, site, func(site Site) error {
		cfg, err := StandbyConfig(h.state, site, newEpoch())
		if err == nil {
			_, err = h.api.CreateRaw(ctx, cfg)
		}
		return err
	})
}
