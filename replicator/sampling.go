package replicator

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/sampling"
)

// startSampling keeps the flow's table of senders, as leader or standby, until stop is called.
func (f *flow) startSampling(ctx context.Context) (stop func(), err error) {
	if !f.config.Samples() {
		f.lastSampler.Store(nil)
		return func() {}, nil
	}
	opts := sampling.Options{
		Site: f.site, StateStore: f.stateStore, Flow: f.config, Predecessor: f.lastSampler.Load(),
		DryRun: f.dryRun, Logger: f.log, Counts: f.streamCounts,
	}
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
	f.lastSampler.Store(f.sampler)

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

// sample puts a message to the sampler. One that is too old is no sample, but a sign of life.
func (a *attempt) sample(e *entry) {
	if a.sampler == nil {
		return
	}
	e.sampled = true
	if e.outcome == TooOld {
		a.sampler.Pass(e.msg)
	} else if !a.sampler.Admit(e.msg) {
		e.outcome = Skipped
	}
}

// confirmSamples tells the sampler, in source order, what became of the entries.
func (a *attempt) confirmSamples(done []entry) {
	if a.sampler == nil {
		return
	}
	sampled := 0
	for i := range done {
		switch e := &done[i]; {
		case e.outcome == SetAside: // of a split message, the parts come before the whole
			a.sampler.Confirm(sampled)
			a.sampler.Refuse()
			sampled = 0
		case e.msg.Kind == connector.Marker && !e.msg.Time.IsZero():
			a.sampler.Confirm(sampled)
			a.sampler.Quiet(e.msg.Time)
			sampled = 0
		}
		if done[i].sampled {
			sampled++
		}
	}
	a.sampler.Confirm(sampled)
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
