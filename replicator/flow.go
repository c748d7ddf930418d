package replicator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/flow/sampling"
	"github.com/streamreplicator/sr/internal/jetstream"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// flowSpec is everything that a flow is made from. It is restarted when that changes.
type flowSpec struct {
	config     config.Flow
	stateStore string
	ballot     ballot
}

// flow is one entry under streams, on this node, whether it leads or not.
type flow struct {
	flowSpec
	*shared
	log      *slog.Logger
	registry *prometheus.Registry // of its connectors
	hooks    Hooks
	mapping  subjects.Mapping
	pacer    pacer
	counts   *counts
	health   *health
	// sourceName and targetName are the ends' URLs without their secrets.
	sourceName, targetName string

	// source and target are nil for a JetStream end, which is made anew for each term as leader.
	source      connector.Source
	target      connector.Target
	deadLetters *deadletter.Sink
	sampler     *sampling.Sampler
	share       *buffer.Share
	// lastSampler is shared with the flows that a reload makes of this one.
	lastSampler *atomic.Pointer[sampling.Sampler]
	// gate is shared with the flows between the same ends, and streamCounts with those of the same stream.
	gate         gate
	streamCounts *sampling.StreamCounts
	// failures counts the attempts since the last that got anywhere.
	failures int
	refusal  refusal

	elector atomic.Pointer[election.Elector]
	// tenure is the [election.Tenure] of its latest term as leader.
	tenure atomic.Pointer[context.Context]
	// guard is that of its latest attempt, if it guards against freezes.
	guard atomic.Pointer[freezeGuard]
}

func newFlow(spec flowSpec, s *shared) (*flow, error) {
	cfg := &spec.config
	f := &flow{
		flowSpec: spec, shared: s, registry: prometheus.NewRegistry(), counts: &counts{},
		log:     s.log.With("stream", cfg.Stream, "flow", cfg.Name),
		mapping: subjects.NewMapping(cfg.TargetSubjectPrefix, cfg.TargetSubjectRemove, cfg.Stream, cfg.TargetStream),
		pacer:   pacer{limit: cfg.RateLimit},

		sourceName: describe(cfg.Source()), targetName: describe(cfg.Target()),
		lastSampler: new(atomic.Pointer[sampling.Sampler]),
	}
	f.health = &health{log: f.log, counts: f.counts, state: Starting, askSource: wake.New()}
	if cfg.OnError == config.SetAside && !s.dryRun {
		f.deadLetters = deadletter.NewSink(&f.config, s.conns)
	}

	var err error
	if settings, ok := cfg.SourceSettings.(connector.SourceSettings); ok {
		f.source, err = settings.NewSource(f.env())
	} else if cfg.SourceSettings != nil {
		err = fmt.Errorf("%T cannot be a source", cfg.SourceSettings)
	}
	if err != nil {
		return nil, fmt.Errorf("flow %s of %s: source: %w", cfg.Name, cfg.Stream, err)
	}
	if settings, ok := cfg.TargetSettings.(connector.TargetSettings); ok {
		f.target, err = settings.NewTarget(f.env())
	} else if cfg.TargetSettings != nil {
		err = fmt.Errorf("%T cannot be a target", cfg.TargetSettings)
	}
	if err != nil {
		return nil, fmt.Errorf("flow %s of %s: target: %w", cfg.Name, cfg.Stream, err)
	}
	return f, nil
}

func (f *flow) env() connector.Env {
	labels := prometheus.Labels{"replicator": f.site, "stream": f.config.Stream, "worker": f.config.Name}
	env := connector.Env{
		Site: f.site, StateStore: f.stateStore, Flow: f.config, Logger: f.log, DryRun: f.dryRun, Once: f.once != nil,
		Metrics: prometheus.WrapRegistererWith(labels, prometheus.WrapRegistererWithPrefix(metricPrefix, f.registry)),
	}
	if f.ballot.held() || f.guardsFreezes() {
		env.Lease = f.lease
	}
	return env
}

// lease is [connector.Env.Lease].
func (f *flow) lease() error {
	if guard := f.guard.Load(); guard != nil {
		return guard.check()
	}
	if tenure := f.tenure.Load(); tenure == nil || (*tenure).Err() != nil {
		return election.ErrLost
	}
	return nil
}

// ends gives the source and the target for one term as leader.
func (f *flow) ends() (connector.Source, connector.Target) {
	if f.config.Replica {
		return f.replicaEnds()
	}
	opts := jetstream.Options{
		Conns: f.conns, Buffer: f.share, Observer: observer{f}, Remapped: f.hooks.Map != nil,
		DecodeHeaders: f.hooks.Map != nil || f.hooks.Result != nil || f.config.InspectHeader != "" || f.config.TargetSettings != nil,
		Selective:     f.hooks.Map != nil || f.sampler != nil || f.config.MaxAge > 0 || f.deadLetters != nil,
	}
	if f.once != nil {
		opts.Transient, opts.Spare = f.once.Transient, !f.once.Move
	}
	source, target := f.source, f.target
	if source == nil {
		source = jetstream.NewSource(f.env(), opts)
	}
	switch {
	case target == nil && f.dryRun:
		target = dryTarget{real: jetstream.NewTarget(f.env(), opts), log: f.log}
	case target == nil:
		target = jetstream.NewTarget(f.env(), opts)
	case f.dryRun:
		target = dryTarget{log: f.log}
	}
	return source, target
}

// run is the flow's life on this node. It returns what stopped it, unless that was ctx.
func (f *flow) run(ctx context.Context) (err error) {
	defer func() {
		if ctx.Err() != nil && f.once == nil {
			err = nil
		}
		if err != nil {
			f.health.fail(err)
		} else {
			f.health.lead(false, Stopped)
		}
	}()
	if f.hooksFor != nil {
		f.hooks = f.hooksFor(f.config)
	}
	if f.config.Replica && f.hooks.Map != nil {
		return fmt.Errorf("%w: a replica has its source's own messages, so it cannot have a mapping function", connector.ErrFatal)
	}
	stopSampling, err := f.startSampling(ctx)
	if err != nil {
		return err
	}
	defer stopSampling()
	if !f.ballot.held() {
		return f.lead(ctx)
	}

	elector, release, err := persist(ctx, f.health.fault, func() (*election.Elector, func(), error) { return f.electors.get(f.ballot) })
	if err != nil {
		return err
	}
	defer release()
	f.elector.Store(elector)

	campaign, withdraw := context.WithCancel(ctx)
	defer withdraw()
	cool := f.keepWarm(campaign, 0)
	defer func() { cool() }()
	f.health.lead(false, Standby)
	elector.Lead(campaign, f.electionKey(), func(term context.Context) {
		cool()
		f.tenure.Store(new(election.Tenure(term)))
		ended := f.lead(term)
		cool = f.keepWarm(campaign, coolOff)
		if errors.Is(ended, connector.ErrFatal) {
			err = ended
			withdraw()
		} else if ctx.Err() == nil {
			f.log.Info("no longer leading the flow", "reason", ended)
			f.health.standBy(term.Err() == nil, ended)
		}
	})
	return err
}

func (f *flow) electionKey() string { return election.FlowKey(f.config.Name, f.config.Stream) }

// hasStandby reports whether another node would take the flow if this one gave it up.
func (f *flow) hasStandby() bool {
	elector := f.elector.Load()
	return elector != nil && elector.Contested(f.electionKey())
}
