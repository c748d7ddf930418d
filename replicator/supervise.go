package replicator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/flow/sampling"
)

type flowKey struct{ stream, name string }

// part is a flow, the heartbeats or an exchange of status, as the supervisor sees it.
type part[T runner] struct {
	work T
	// cancel is nil until it has been started.
	cancel context.CancelFunc
	// after is closed when the part that this one replaces has drained, and done when this one has.
	after <-chan struct{}
	done  chan struct{}
	err   error
	// retired is for a part that is no longer wanted. It is kept until it has
	// drained, since a new one of its name would have to wait for it.
	retired bool
}

type runner interface{ run(context.Context) error }

// succeed makes work the successor of old, which may be nil.
func succeed[T runner](old *part[T], work T) *part[T] {
	p := &part[T]{work: work, done: make(chan struct{})}
	if old != nil {
		old.retire()
		if old.cancel != nil {
			p.after = old.done
		} else {
			p.after = old.after
		}
	}
	return p
}

func (p *part[T]) retire() {
	p.retired = true
	if p.cancel != nil {
		p.cancel()
	}
}

func (p *part[T]) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *part[T]) start(ctx context.Context, running *sync.WaitGroup) {
	if p == nil || p.cancel != nil || p.retired {
		return
	}
	ctx, p.cancel = context.WithCancel(ctx)
	running.Go(func() {
		defer close(p.done)
		if p.after != nil {
			<-p.after
		}
		if p.err = ctx.Err(); p.err == nil {
			p.err = p.work.run(ctx)
		}
	})
}

// apply makes cfg the configuration, or changes nothing.
func (r *Replicator) apply(cfg *config.Config) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	discoveries := planDiscoveries(cfg, r.discoveries)
	beats := r.planHeartbeats(cfg)
	if err := r.reconcile(cfg, discoveries, true); err != nil {
		return err
	}
	r.cfg, r.discoveries = cfg, discoveries
	r.buffer.Resize(int64(cfg.MaxBuffer))
	switch {
	case beats == nil && r.heartbeats != nil:
		r.heartbeats.retire()
	case beats != nil && (r.heartbeats == nil || beats != r.heartbeats.work):
		r.heartbeats = succeed(r.heartbeats, beats)
	}
	return nil
}

// reconcile makes the flows those that cfg and the discoveries ask for, or changes nothing.
func (r *Replicator) reconcile(cfg *config.Config, discoveries []*discovery, revive bool) error {
	wanted := wantedFlows(cfg, discoveries)
	fresh := map[flowKey]*flow{}
	for key, flow := range wanted {
		spec := flowSpec{config: flow, stateStore: cfg.StateStore}
		if flow.LeaderElectionName != "" {
			spec.ballot = r.ballotAt(cfg, cfg.ElectionEndpoint(&flow))
		}
		old := r.flows[key]
		if old != nil && !old.retired && same(old.work.flowSpec, spec) && (!revive || !old.finished()) {
			continue
		}
		f, err := newFlow(spec, r.shared)
		if err != nil {
			return err
		}
		if old != nil && !old.retired {
			f.lastSampler = old.work.lastSampler
		}
		fresh[key] = f
	}

	r.introduce(fresh)
	for key, p := range r.flows {
		if _, keep := wanted[key]; !keep && !p.retired {
			p.retire()
		} else if p.retired && (p.finished() || p.cancel == nil && p.after == nil) {
			delete(r.flows, key)
		}
	}
	for key, f := range fresh {
		r.flows[key] = succeed(r.flows[key], f)
	}
	r.planExchanges(cfg, discoveries)
	r.changed.Raise()
	return nil
}

// introduce gives fresh flows what they share with the present ones, and with each other.
func (r *Replicator) introduce(fresh map[flowKey]*flow) {
	gates, counts := map[route]gate{}, map[string]*sampling.StreamCounts{}
	for _, f := range r.currentFlows() {
		gates[routeOf(&f.config)], counts[f.config.Stream] = f.gate, f.streamCounts
	}
	for key, f := range fresh {
		ends := routeOf(&f.config)
		f.gate, f.streamCounts = cmp.Or(gates[ends], make(gate, maxOpening)), cmp.Or(counts[key.stream], &sampling.StreamCounts{})
		gates[ends], counts[key.stream] = f.gate, f.streamCounts
	}
}

// ballotAt is the election at endpoint. A dry run and a single pass hold none.
func (r *Replicator) ballotAt(cfg *config.Config, endpoint config.Endpoint) ballot {
	if r.dryRun || r.once != nil {
		return ballot{}
	}
	return ballotOf(cfg, endpoint)
}

// currentFlows needs r.mu held.
func (r *Replicator) currentFlows() []*flow {
	flows := make([]*flow, 0, len(r.flows))
	for _, p := range r.flows {
		if !p.retired {
			flows = append(flows, p.work)
		}
	}
	return flows
}

// supervise starts whatever is wanted and not yet running, until ctx ends.
func (r *Replicator) supervise(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	look := time.NewTicker(discoveryInterval)
	defer look.Stop()
	for due := false; ; {
		r.mu.Lock()
		for _, p := range r.flows {
			p.start(ctx, &running)
		}
		r.heartbeats.start(ctx, &running)
		for _, p := range r.exchanges {
			p.start(ctx, &running)
		}
		for _, d := range r.discoveries {
			if d.begin(due) {
				running.Go(func() { _ = r.discover(ctx, d) }) // the status tells of a failure
			}
		}
		r.mu.Unlock()

		select {
		case <-r.changed:
			due = false
		case <-look.C:
			due = true
		case <-ctx.Done():
			return
		}
	}
}

// runOnce runs every flow to its source's present end.
func (r *Replicator) runOnce(ctx context.Context) error {
	r.mu.Lock()
	discoveries := r.discoveries
	r.mu.Unlock()
	var errs []error
	for _, d := range discoveries {
		errs = append(errs, r.discover(ctx, d))
	}

	var running sync.WaitGroup
	var parts []*part[*flow]
	r.mu.Lock()
	for _, p := range r.flows {
		p.start(ctx, &running)
		parts = append(parts, p)
	}
	r.mu.Unlock()
	running.Wait()
	for _, p := range parts {
		if p.err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", p.work.config.Stream, p.err))
		}
	}
	return errors.Join(errs...)
}
