package replicator

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/jetstream/fill"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// shared is what all of a replicator's flows have in common.
type shared struct {
	site, host string
	log        *slog.Logger
	dryRun     bool
	once       *Once
	hooksFor   func(config.Flow) Hooks

	buffer  buffer.Pool
	fills   fill.Budget
	metrics prometheus.Registerer

	// conns carries the copies. Gossip and heartbeats have lasting connections,
	// and each election its own, so that neither waits behind a backlog. The nodes share their status on that one.
	conns    *natsconn.Pool
	lasting  onDemand[config.Endpoint, *nats.Conn]
	electing onDemand[ballot, *nats.Conn]
	electors onDemand[ballot, *election.Elector]
}

// ballot says where leaders are elected. It is zero for what needs no election.
type ballot struct {
	endpoint config.Endpoint
	bucket   string
	lease    time.Duration
}

func ballotOf(cfg *config.Config, endpoint config.Endpoint) ballot {
	return ballot{endpoint: endpoint, bucket: cfg.Election.Bucket, lease: cfg.Election.Lease}
}

func (b ballot) held() bool { return b != ballot{} }

func (s *shared) connect(endpoint config.Endpoint) (*nats.Conn, func(), error) {
	ctx, cancel := context.WithCancel(context.Background())
	nc, err := natsconn.Lasting(ctx, endpoint, "sr "+s.site, s.log)
	if err != nil {
		cancel()
		return nil, nil, err
	}
	return nc, func() { cancel(); nc.Close() }, nil
}

func (s *shared) connectToElect(b ballot) (*nats.Conn, func(), error) { return s.connect(b.endpoint) }

func (s *shared) startElector(b ballot) (*election.Elector, func(), error) {
	nc, disconnect, err := s.electing.get(b)
	if err != nil {
		return nil, nil, err
	}
	elector, err := election.New(nc, election.Options{Bucket: b.bucket, Lease: b.lease, Host: s.host, Site: s.site, Logger: s.log, Metrics: s.metrics})
	if err != nil {
		disconnect()
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := elector.Run(ctx); err != nil {
			s.log.Error("the election has stopped", "error", err)
		}
	})
	return elector, func() { cancel(); running.Wait(); disconnect() }, nil
}

// onDemand keeps one value for each key, for as long as it has users. Keys are compared in depth.
type onDemand[K, V any] struct {
	start func(K) (value V, stop func(), err error)

	mu    sync.Mutex
	items []*demanded[K, V]
}

type demanded[K, V any] struct {
	key   K
	value V
	stop  func()
	users int
}

func (o *onDemand[K, V]) get(key K) (value V, release func(), err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	i := slices.IndexFunc(o.items, func(d *demanded[K, V]) bool { return same(d.key, key) })
	if i < 0 {
		d := &demanded[K, V]{key: key}
		if d.value, d.stop, err = o.start(key); err != nil {
			return value, nil, err
		}
		i, o.items = len(o.items), append(o.items, d)
	}
	d := o.items[i]
	d.users++
	return d.value, func() { o.release(d) }, nil
}

func (o *onDemand[K, V]) release(d *demanded[K, V]) {
	o.mu.Lock()
	d.users--
	last := d.users == 0
	if last {
		o.items = slices.DeleteFunc(o.items, func(other *demanded[K, V]) bool { return other == d })
	}
	o.mu.Unlock()
	if last {
		d.stop()
	}
}
