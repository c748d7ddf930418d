package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/fill"
	"github.com/streamreplicator/sr/internal/jetstream/natslink"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// FenceTime is how long after Shut a flow may still change a replica. It allows for a request that is on its way.
	FenceTime = Lease + 500*time.Millisecond
	// settleTimeout is long enough for a stream to elect a leader.
	settleTimeout = 10 * time.Second
)

// Promotion turns a replica into an ordinary stream. Its first steps are Shut, CatchUp and AwaitPeers.
// Once [FenceTime] has passed, they must be repeated if it WasTakenBack.
// Then come FinishConsumers, and Complete or Refill. Until that last step, Reopen undoes it.
// CatchUp and FinishConsumers are left out if the source is lost. Any step may be cut short and begun again.
type Promotion struct {
	host
	// Source is used only by the steps that are given its description.
	Source jsapi.Stream
	Fills  *fill.Budget
	Log    *slog.Logger

	claim *Claim
}

// NewPromotion changes nothing.
func NewPromotion(replica jsapi.Stream, flow *config.Flow) *Promotion {
	return &Promotion{host: host{api: replica, flow: flow}}
}

// Shut takes the replica from its flows, and gives it the settings of source. That is nil if the source is lost.
func (p *Promotion) Shut(ctx context.Context, source *jsapi.Described) error {
	if err := p.take(ctx, Promoting, source, 0); err != nil {
		return err
	}
	link, err := natslink.New(ctx, p.api.Conn, new(sync.WaitGroup))
	if err != nil {
		return err
	}
	defer link.Close()
	// A cluster may take a moment to route the new subject, or to elect a leader.
	for began := time.Now(); ; {
		_, err = p.claim.Settle(ctx, p.claim.Link(link, p.api.Name), settleTimeout)
		if !errors.Is(err, natslink.ErrNoStream) || time.Since(began) > settleTimeout {
			return err
		}
		if _, lost := p.claim.Inspect(ctx); errors.Is(lost, connector.ErrRival) {
			return lost
		}
		if err := backoff.Sleep(ctx, peerInterval); err != nil {
			return err
		}
	}
}

// WasTakenBack reports whether a flow has undone Shut. One that was starting at that moment
// may have seen a standby, and its claim may then have arrived after the promotion's.
func (p *Promotion) WasTakenBack(ctx context.Context) (bool, error) {
	if p.claim == nil || p.claim.taken == nil {
		return false, nil
	}
	found, err := p.find(ctx)
	if err != nil {
		return false, err
	}
	return found.state.Phase == Standby, nil
}

// Reopen lets flows follow the replica again.
func (p *Promotion) Reopen(ctx context.Context) error { return p.take(ctx, Standby, nil, 0) }

// take claims the replica for a phase. replicas, unless it is 0, is a new number of them.
func (p *Promotion) take(ctx context.Context, phase Phase, source *jsapi.Described, replicas int) error {
	found, err := p.find(ctx)
	if err != nil {
		return err
	}
	if found.state.Phase == Filling {
		return errors.New("its first fill has not ended")
	}
	if source != nil {
		err = p.adopt(source)
	} else {
		err = p.setState(found.state)
	}
	if err != nil {
		return err
	}
	p.state.Phase = phase
	p.claim = &Claim{Stream: p.api, Epoch: newEpoch(), Now: time.Now}
	site := p.siteFor(found)
	site.Replicas = cmp.Or(replicas, found.Config.Replicas) // a new server would have to be waited for
	return p.yielding(ctx, site, func(site Site) error {
		_, err := p.claim.Take(ctx, func(now *jsapi.Described) (jsapi.RawConfig, error) {
			if _, err := StateOf(&now.Config); err != nil {
				return nil, err
			}
			return StandbyConfig(p.state, site, p.claim.Epoch)
		})
		return err
	})
}

func (p *Promotion) find(ctx context.Context) (*existing, error) {
	info, err := p.api.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	state, err := StateOf(&info.Config)
	return &existing{info, state}, err
}

// View describes the replica, and then the source. It fails if a flow has taken the replica back.
func (p *Promotion) View(ctx context.Context) (v View, err error) {
	if v.Replica, err = p.claim.Inspect(ctx); err != nil {
		return v, err
	}
	v.At = time.Now()
	if v.Source, err = p.Source.Inspect(ctx); err != nil {
		return v, fmt.Errorf("source: %w", err)
	}
	return v, nil
}

// PurgeFillers is all that can be done to bring a replica level without its source.
func (p *Promotion) PurgeFillers(ctx context.Context) error { return p.remover().PurgeFillers(ctx) }

func (p *Promotion) remover() *Remover {
	return &Remover{Source: p.Source, Replica: p.api, Confirm: p.claim.Confirm}
}

// CatchUp gives the replica the source's last removals, and then a view of both.
// It fails unless the replica holds every message that the source has up to sequence last.
func (p *Promotion) CatchUp(ctx context.Context, last uint64) (v View, err error) {
	if err := p.PurgeFillers(ctx); err != nil {
		return v, err
	}
	if v, err = p.View(ctx); err != nil {
		return v, err
	}
	switch held := &v.Replica.State; {
	case held.LastSeq < last:
		return v, fmt.Errorf("the replica ends at sequence %d, before %d", held.LastSeq, last)
	case p.flow.KeepsDeleted():
	case !v.IsLevel() || held.Msgs != v.Source.State.Msgs:
		if err := p.remover().RemoveAll(ctx, v); err != nil {
			return v, err
		}
	}
	return p.viewIfWhole(ctx)
}

// FinishConsumers gives the replica's consumers their last acknowledgements. v is from CatchUp.
// It must wait for [FenceTime]: if a flow read a consumer at the same time, the two would take it past its place.
func (p *Promotion) FinishConsumers(ctx context.Context, v View) (warnings []string, err error) {
	warnings, err = p.finishConsumers(ctx, v, p.claim.Confirm)
	if err == nil && p.settings.Retention == js.WorkQueuePolicy { // moving a consumer deletes the jobs that it passes
		_, err = p.viewIfWhole(ctx)
	}
	return warnings, err
}

// viewIfWhole fails if the replica, which has no surplus to hide it, lacks messages. One with a TTL may expire a moment early.
func (p *Promotion) viewIfWhole(ctx context.Context) (View, error) {
	const ttlSlack = 2 * time.Second
	for began := time.Now(); ; {
		v, err := p.View(ctx)
		switch {
		case err != nil || v.Lacking() == 0:
			return v, err
		case !p.settings.AllowMsgTTL || time.Since(began) > ttlSlack:
			return v, errLacking(v)
		}
		if err := backoff.Sleep(ctx, shortestPause); err != nil {
			return v, err
		}
	}
}

func (p *Promotion) finishConsumers(ctx context.Context, v View, mayWrite func(context.Context) error) ([]string, error) {
	follower := consumers.Follower{Source: p.Source, Target: p.api, Log: p.Log, MayWrite: mayWrite}
	return follower.Finish(ctx, v.Source.StreamInfo, v.Replica.StreamInfo, func(ctx context.Context) (map[string]consumers.State, error) {
		return fill.ConsumerStates(ctx, p.Source, v.Source.StreamInfo)
	})
}

// Complete gives the replica its source's configuration, after which it is no replica.
func (p *Promotion) Complete(ctx context.Context) (*jsapi.Described, error) {
	if _, err := p.claim.Inspect(ctx); err != nil {
		return nil, err
	}
	return p.complete(ctx, p.state.Settings)
}

func (p *Promotion) complete(ctx context.Context, settings jsapi.RawConfig) (promoted *jsapi.Described, err error) {
	if err := consumers.Promote(ctx, p.api); err != nil {
		return nil, fmt.Errorf("its consumers: %w", err)
	}
	found, err := p.find(ctx)
	if err != nil {
		return nil, err
	}
	if p.settings.Mirror != nil && found.Config.Mirror == nil { // no update makes a stream a mirror
		settings = maps.Clone(settings)
		delete(settings, "mirror")
		delete(settings, "mirror_direct")
		settings.Set("subjects", found.Config.Subjects)
	}
	site := p.siteFor(found)
	site.Replicas = found.Config.Replicas
	err = p.yielding(ctx, site, func(site Site) (err error) {
		cfg := promotedConfig(settings, site)
		if promoted, err = p.api.Configure(ctx, cfg); jsapi.IsNoRoom(err) { // a stream with no limit is better than none
			cfg.Set("max_bytes", found.Config.MaxBytes)
			promoted, err = p.api.Configure(ctx, cfg)
		}
		return err
	})
	return promoted, err
}

// Refill is Complete for a replica that has to be filled again whole. There need not be one yet.
func (p *Promotion) Refill(ctx context.Context) (promoted *jsapi.Described, warnings []string, err error) {
	old, err := p.find(ctx)
	if jsapi.Is(err, jsapi.StreamNotFound) {
		old, err = nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	source, err := p.Source.Inspect(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("source: %w", err)
	}
	if err := p.adopt(source); err != nil {
		return nil, nil, err
	}
	site := p.siteFor(old)
	if err := p.discard(ctx, old, p.Fills); err != nil {
		return nil, nil, err
	}

	job := fill.Job{Source: p.Source, SourceInfo: source.StreamInfo, Budget: p.Fills, Log: p.Log}
	if err := p.restore(ctx, job, site, p.refillConfig); err != nil {
		return nil, nil, err
	}
	v := View{Source: source}
	if v.Replica, err = p.api.Inspect(ctx); err != nil {
		return nil, nil, err
	}
	if warnings, err = p.finishConsumers(ctx, v, nil); err != nil {
		return nil, warnings, err
	}
	promoted, err = p.complete(ctx, p.state.Settings)
	return promoted, warnings, err
}

// refillConfig is the promoted configuration, marked as incomplete, and without what would stop its last update.
func (p *Promotion) refillConfig(site Site) (jsapi.RawConfig, error) {
	incomplete := p.state
	incomplete.Phase = Filling
	metadata := withoutKeys(p.settings.Metadata, "sr.")
	metadata[stateKey] = incomplete.String()

	cfg := promotedConfig(p.state.Settings, site)
	cfg.Set("metadata", metadata)
	delete(cfg, "sealed")
	delete(cfg, "consumer_limits")
	if p.settings.Retention == js.InterestPolicy { // until it has all its consumers
		cfg.Set("retention", js.LimitsPolicy)
	}
	return cfg, nil
}
