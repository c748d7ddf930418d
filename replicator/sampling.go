package replicator

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/sampling"
)

// startSampling keeps the flow's table of senders, as leader or standby, until stop is called.
func (f *flow) startSampling(ctx context.Context) (stop func(), err error) {
	if !f.config.Samples() {
		return func() {}, nil
	}
	opts := sampling.Options{Site: f.site, StateStore: f.stateStore, Flow: f.config, DryRun: f.dryRun, Logger: f.log, Metrics: f.samplingMetrics}
	release := func() {}
	if endpoint := f.gossipEndpoint(); endpoint != (config.Endpoint{}) {
		opts.Conn, release, err = persist(ctx, f.health.fault, func() (*nats.Conn, func(), error) { return f.lasting.get(endpoint) })
		if err != nil {
			return nil, err
		}
	}
	if f.sampler, err = sampling.New(opts); err != nil {
		release()
		return nil, err
	}

	// It outlives ctx, to save what the flow confirms while it drains.
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		if err := f.sampler.Run(life); err != nil {
			f.health.fault(err)
		}
	})
	return func() { cancel(); running.Wait(); release() }, nil
}

// gossipEndpoint is where gossip and advisories go; zero if the flow has no NATS to use.
func (f *flow) gossipEndpoint() config.Endpoint {
	if f.config.SourceSettings == nil {
		return f.config.Source()
	}
	return f.ballot.endpoint
}

func (o observer) Rewound() {
	if o.sampler != nil {
		o.sampler.Reset()
	}
}

func (o observer) ReplayFrom() time.Time {
	if o.sampler == nil {
		return time.Time{}
	}
	return o.sampler.Through()
}
