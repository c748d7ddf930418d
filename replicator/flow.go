package replicator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/jetstream"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/backoff"
	"github.com/streamreplicator/sr/internal/buffer"
	"github.com/streamreplicator/sr/internal/deadletter"
	"github.com/streamreplicator/sr/internal/natsconn"
	"github.com/streamreplicator/sr/internal/sampling"
	"github.com/streamreplicator/sr/internal/subjects"
	"github.com/streamreplicator/sr/internal/wake"
)

var (
	// An end that is down is left in peace for ever longer. One that answers is
	// asked again soon, so that the flow goes on when somebody has mended it.
	whileDown = backoff.Policy{Initial: 50 * time.Millisecond, Max: 90 * time.Second}
	whileHeld = backoff.Policy{Initial: 50 * time.Millisecond, Max: 4 * time.Second}
	// whileRival gives another writer time to show that it is still at work.
	whileRival = backoff.Policy{Initial: 250 * time.Millisecond, Max: 4 * time.Second}
)

const (
	// handOverAfter is how long a leader tries an end that it cannot reach, before it lets a standby try.
	handOverAfter = 5 * time.Second
	// A flow that runs once gives up after this long without progress, or after onceTries if it has never begun.
	oncePatience = 30 * time.Second
	onceTries    = 4
	lagInterval  = 2 * time.Second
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

	// source and target are nil for a JetStream end, which is made anew for each term as leader.
	source      connector.Source
	target      connector.Target
	deadLetters *deadletter.Sink
	sampler     *sampling.Sampler
	share       *buffer.Share
	// failures counts the attempts since the last that got anywhere.
	failures int

	mu      sync.Mutex
	elector *election.Elector
}

func newFlow(spec flowSpec, s *shared) (*flow, error) {
	cfg := &spec.config
	f := &flow{
		flowSpec: spec, shared: s, registry: prometheus.NewRegistry(), counts: &counts{},
		log:     s.log.With("stream", cfg.Stream, "flow", cfg.Name),
		mapping: subjects.NewMapping(cfg.TargetSubjectPrefix, cfg.TargetSubjectRemove, cfg.Stream, cfg.TargetStream),
		pacer:   pacer{limit: cfg.RateLimit},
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
	return connector.Env{
		Site: f.site, StateStore: f.stateStore, Flow: f.config, Logger: f.log, DryRun: f.dryRun, Once: f.once != nil,
		Metrics: prometheus.WrapRegistererWith(labels, prometheus.WrapRegistererWithPrefix(metricPrefix, f.registry)),
	}
}

// ends gives the source and the target for one term as leader.
func (f *flow) ends() (connector.Source, connector.Target) {
	opts := jetstream.Options{
		Conns: f.conns, Buffer: f.share, Observer: observer{f}, Remapped: f.hooks.Map != nil,
		Selective: f.hooks.Map != nil || f.sampler != nil || f.config.MaxAge > 0 || f.deadLetters != nil,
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
	f.mu.Lock()
	f.elector = elector
	f.mu.Unlock()

	campaign, withdraw := context.WithCancel(ctx)
	defer withdraw()
	f.health.lead(false, Standby)
	elector.Lead(campaign, election.FlowKey(f.config.Name, f.config.Stream), func(term context.Context) {
		ended := f.lead(term)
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

// lead makes one attempt after another for as long as the flow is this node's.
func (f *flow) lead(ctx context.Context) error {
	f.health.lead(true, Starting)
	f.share = f.buffer.Join()
	defer f.share.Leave()
	if f.sampler != nil {
		done, err := f.sampler.Lead(ctx)
		if err != nil {
			return err
		}
		defer done()
	}
	f.log.Info("starting", "source", describe(f.config.Source()), "target", describe(f.config.Target()))
	source, target := f.ends()
	ctx, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop(nil)
	if lagger, ok := source.(connector.Lagger); ok {
		watching.Go(func() { stop(f.watchLag(ctx, lagger)) })
	}

	began, troubled := time.Now(), time.Now()
	for {
		started := time.Now()
		err := f.attempt(ctx, source, target)
		if f.sampler != nil {
			f.sampler.Rewind()
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil, errors.Is(err, connector.ErrFatal):
			return err
		}
		f.health.fault(err)
		f.health.setState(Retrying)

		policy, down := whileHeld, errors.Is(err, connector.ErrUnreachable) || errors.Is(err, connector.ErrLogin)
		switch {
		case down:
			policy = whileDown
		case errors.Is(err, connector.ErrRival):
			policy = whileRival
		}
		if f.health.soundSince(started) {
			f.failures, troubled = 0, time.Now()
		}
		switch {
		case f.once != nil && (time.Since(troubled) > oncePatience || f.failures >= onceTries && !f.health.soundSince(began) && !errors.Is(err, connector.ErrRival)):
			return err
		case f.ballot.held() && down && time.Since(troubled) > handOverAfter:
			return err
		}
		if f.ballot.held() { // a standby may be able to do what this node cannot
			policy.Max = min(policy.Max, handOverAfter)
		}
		if backoff.Sleep(ctx, policy.Delay(f.failures)) != nil {
			return context.Cause(ctx)
		}
		f.failures++
	}
}

// watchLag asks the source how far behind the flow is, whenever its reader
// cannot say. It returns when ctx ends, or with a fatal error.
func (f *flow) watchLag(ctx context.Context, source connector.Lagger) error {
	for pause := lagInterval / 4; backoff.Sleep(ctx, pause) == nil; pause = lagInterval {
		needs, can := f.health.needsLag()
		for !needs {
			select {
			case <-f.health.askSource:
				needs, can = f.health.needsLag()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if !can {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, 10*time.Second)
		lag, err := source.Lag(asking)
		cancel()
		if errors.Is(err, connector.ErrFatal) {
			return &endError{sourceEnd, err}
		} else if err == nil {
			f.health.setLag(lag)
		}
	}
	return ctx.Err()
}

// persist tries to get something until it has it, or ctx ends.
func persist[T any](ctx context.Context, failed func(error), get func() (T, func(), error)) (T, func(), error) {
	for attempt := 0; ; attempt++ {
		value, release, err := get()
		if err == nil {
			return value, release, nil
		}
		failed(err)
		if err := backoff.Sleep(ctx, whileDown.Delay(attempt)); err != nil {
			return value, nil, err
		}
	}
}

func (f *flow) status() FlowStatus {
	status := f.health.report().FlowStatus
	status.Name, status.Stream = f.config.Name, f.config.Stream
	status.Source, status.Target = describe(f.config.Source()), describe(f.config.Target())
	f.mu.Lock()
	elector := f.elector
	f.mu.Unlock()
	if elector != nil && status.State != Stopped {
		status.Leader = elector.Leader(election.FlowKey(f.config.Name, f.config.Stream))
		if err := elector.Err(); err != nil && status.Unready == "" && status.State == Standby {
			status.Unready = "election: " + err.Error()
		}
	}
	return status
}

func describe(e config.Endpoint) string {
	if e.Server != nil {
		return "in process"
	}
	return natsconn.Redact(e.URL)
}

// observer is how a JetStream source reaches its flow.
type observer struct{ *flow }

func (o observer) Missed(n uint64)     { o.counts.add(func(t *totals) { t.missed += n }) }
func (o observer) ConsumerRecreated()  { o.counts.add(func(t *totals) { t.consumersRecreated++ }) }
func (o observer) AckFailed()          { o.counts.add(func(t *totals) { t.ackFailures++ }) }
func (o observer) MetadataUnparsable() { o.counts.add(func(t *totals) { t.unparsable++ }) }
