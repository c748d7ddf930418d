// Package replicator runs the flows and heartbeats of a configuration.
//
// From one JetStream stream to another, the target holds each selected message
// once and in source order. With any other end, delivery is at least once and in
// order for each key. A flow that meets a fault holds its place and tries again,
// and disturbs no other.
//
// It links no database or Kafka client: a program that wants one of those ends
// puts that connector's settings in the flow.
package replicator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nuid"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Options are what a program gives a replicator besides its configuration. The zero value is usable.
type Options struct {
	// Logger is silent when nil.
	Logger *slog.Logger
	// Metrics exports nothing when nil. Replicators with different names may share one.
	Metrics prometheus.Registerer
	// Hooks is asked for each flow's hooks when the flow starts, from the flow's own goroutine.
	Hooks func(config.Flow) Hooks
	// Notices is asked, from any goroutine, for the program's own trouble, which the status then shows on every node.
	Notices func() []string

	// DryRun logs what would be copied, and changes nothing anywhere.
	DryRun bool
	// Once makes Run copy up to each source's present end and return.
	Once *Once
}

// Once describes a single pass. It holds no election and sends no heartbeats.
type Once struct {
	// Move takes the copied messages off a work queue.
	Move bool
	// Transient leaves no consumer on a source stream.
	Transient bool
}

// Replicator is one site's replicator, or one node of its fleet.
type Replicator struct {
	*shared
	changed wake.Signal
	// id tells this node from others on its host.
	id             string
	created        time.Time
	programNotices func() []string

	mu             sync.Mutex
	cfg            *config.Config
	started, ended bool
	flows          map[flowKey]*part[*flow]
	heartbeats     *part[*heartbeats]
	discoveries    []*discovery
	exchanges      []*part[*exchange]
}

var errNoConfig = errors.New("the configuration is nil")

// New validates cfg, which must not be changed afterwards. It starts nothing.
func New(cfg *config.Config, opts Options) (*Replicator, error) {
	if cfg == nil {
		return nil, errNoConfig
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("finding this host's name: %w", err)
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	s := &shared{
		site: cfg.Name, host: host, log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		dryRun: opts.DryRun, once: opts.Once, hooksFor: opts.Hooks,
	}
	s.conns = natsconn.NewPool("sr "+cfg.Name, s.log)
	s.lasting.start, s.electing.start, s.electors.start = s.connect, s.connectToElect, s.startElector
	r := &Replicator{
		shared: s, changed: wake.New(), flows: map[flowKey]*part[*flow]{},
		id: nuid.Next(), created: time.Now(), programNotices: opts.Notices,
	}

	collector := newCollector(r)
	s.metrics = prometheus.WrapRegistererWithPrefix(metricPrefix, collector.shared)
	if err := r.apply(cfg); err != nil {
		return nil, err
	}
	if opts.Metrics != nil {
		if err := opts.Metrics.Register(collector); err != nil {
			return nil, fmt.Errorf("registering metrics: %w", err)
		}
	}
	return r, nil
}

// Run copies until ctx ends, confirms what is in flight within about 4 s, and
// returns nil when all its goroutines have ended. With [Options.Once] it returns
// when every flow is done, with the errors of those that could not finish.
// It may be called only once.
func (r *Replicator) Run(ctx context.Context) error {
	r.mu.Lock()
	again := r.started
	r.started = true
	r.mu.Unlock()
	if again {
		return errors.New("this replicator has already been run")
	}
	defer func() {
		r.conns.Close()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ended = true
	}()
	if r.once != nil {
		return r.runOnce(ctx)
	}
	r.supervise(ctx)
	return nil
}

// Reload changes to cfg. Flows that differ are drained and restarted, as are
// those that have failed; the others never pause. After an error nothing has changed.
func (r *Replicator) Reload(cfg *config.Config) error {
	if cfg == nil {
		return errNoConfig
	}
	if err := cfg.Validate(); err != nil {
		return err
	}
	if cfg.Name != r.site {
		return fmt.Errorf("name cannot change from %s to %s without a restart", r.site, cfg.Name)
	}
	return r.apply(cfg)
}

// Status reports every flow as this node sees it, sorted by stream and name. It asks no server, and may be called at any time.
func (r *Replicator) Status() Status {
	own := r.ownBulletin()
	status := Status{Site: r.site, Host: r.host, Flows: make([]FlowStatus, len(own.Flows)), Notices: own.Notices}
	for i, f := range own.Flows {
		status.Flows[i] = f.FlowStatus
	}
	slices.SortFunc(status.Flows, func(a, b FlowStatus) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Name, b.Name))
	})
	return status
}
