package replicator

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/heartbeat"
)

// heartbeats runs the site's heartbeats, if this node is the one to.
type heartbeats struct {
	*shared
	config   config.Heartbeats
	ballot   ballot
	registry *prometheus.Registry
	// fault gives what keeps them from being stored. It is nil until they have started.
	fault atomic.Pointer[func() error]
}

// planHeartbeats gives the heartbeats that cfg asks for: nil, the running ones if they are the same, or new ones.
func (r *Replicator) planHeartbeats(cfg *config.Config) *heartbeats {
	if cfg.Heartbeats == nil || r.dryRun || r.once != nil {
		return nil
	}
	h := &heartbeats{shared: r.shared, config: *cfg.Heartbeats, registry: prometheus.NewRegistry()}
	if h.config.LeaderElection {
		h.ballot = r.ballotAt(cfg, heartbeatElection(cfg))
	}
	if old := r.heartbeats; old != nil && !old.retired && same(old.work.config, h.config) && same(old.work.ballot, h.ballot) {
		return old.work
	}
	return h
}

// heartbeatElection is where cfg's heartbeats are elected.
func heartbeatElection(cfg *config.Config) config.Endpoint {
	if cfg.Election.URL != "" || cfg.Election.Server != nil {
		return cfg.ElectionEndpoint(&config.Flow{})
	}
	return cfg.Heartbeats.Endpoint()
}

func (h *heartbeats) trouble() error {
	if fault := h.fault.Load(); fault != nil {
		return (*fault)()
	}
	return nil
}

func (h *heartbeats) run(ctx context.Context) error {
	failed := func(err error) {
		h.log.Error("heartbeats cannot be sent", "error", err)
		h.fault.Store(new(func() error { return err }))
	}
	nc, disconnect, err := persist(ctx, failed, func() (*nats.Conn, func(), error) { return h.lasting.get(h.config.Endpoint()) })
	if err != nil {
		return err
	}
	defer disconnect()
	publisher, err := heartbeat.New(nc, h.config, heartbeat.Options{
		Site: h.site, Host: h.host, Logger: h.log, Metrics: prometheus.WrapRegistererWithPrefix(metricPrefix, h.registry),
	})
	if err != nil {
		failed(err)
		return err
	}
	if !h.ballot.held() {
		h.fault.Store(new(publisher.Err))
		publisher.Run(ctx)
		return nil
	}
	elector, release, err := persist(ctx, failed, func() (*election.Elector, func(), error) { return h.electors.get(h.ballot) })
	if err != nil {
		return err
	}
	defer release()
	h.fault.Store(new(func() error { return cmp.Or(elector.Err(), publisher.Err()) }))
	elector.Lead(ctx, election.HeartbeatKey(h.site), publisher.Run)
	return nil
}
