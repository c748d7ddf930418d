// Package migrate checks a configuration, verifies a copy, moves consumers to
// it and replays dead letters. Only a cutover that is applied and a replay
// change anything, and neither moves a flow's position.
package migrate

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/jetstream"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Job is one command's work on a validated configuration.
type Job struct {
	Config *config.Config
	// AnyNames says that the configuration's names were made up for this
	// command, so that the copies on a target may bear others.
	AnyNames bool
	// SendUnchecked makes a replay send the letters of which the source cannot tell whether they are outdated.
	SendUnchecked bool

	// discovers says that some flow has a pattern.
	discovers bool
	// savedLetters says that the letters are those of a demotion, which has removed them from their stream.
	savedLetters bool
	log          *slog.Logger
	conns        *natsconn.Pool
	searches     *semaphore.Weighted
	// comparing shares out memory among the replicas that are being verified.
	comparing *semaphore.Weighted
	// verifying limits the other flows that are being verified.
	verifying   *semaphore.Weighted
	survey      jetstream.Survey
	done, total atomic.Uint64
}

// NewJob starts nothing. Close it when it is done.
func NewJob(cfg *config.Config, log *slog.Logger) *Job {
	return &Job{
		Config: cfg, discovers: slices.ContainsFunc(cfg.Streams, func(f config.Flow) bool { return f.Discovers() }),
		log: log, conns: natsconn.NewPool("sr "+cfg.Name, log), searches: semaphore.NewWeighted(maxLongSearches),
		comparing: semaphore.NewWeighted(verifyAhead + 2*decoderSize), verifying: semaphore.NewWeighted(verifyWidth),
	}
}

// Close ends the job's connections.
func (j *Job) Close() { j.conns.Close() }

// Progress is how much of the work that is known so far has been done. It may be called at any time.
func (j *Job) Progress() (done, total uint64) {
	done = j.done.Load()
	return done, max(done, j.total.Load())
}

// Name says which flow a result is about.
type Name struct {
	Stream string `json:"stream"`
	Flow   string `json:"flow"`
}

func nameOf(flow *config.Flow) Name { return Name{Stream: flow.Stream, Flow: flow.Name} }

func (n Name) String() string { return n.Stream + "/" + n.Flow }

// holding calls do with a share of a limit, once that much is free.
func holding(ctx context.Context, limit *semaphore.Weighted, share int64, do func() error) error {
	if err := limit.Acquire(ctx, share); err != nil {
		return err
	}
	defer limit.Release(share)
	return do()
}

func betweenStreams(flow *config.Flow) bool {
	return flow.SourceSettings == nil && flow.TargetSettings == nil
}

func (j *Job) env(flow *config.Flow, dryRun bool) connector.Env {
	return connector.Env{
		Site: j.Config.Name, StateStore: j.Config.StateStore, Flow: *flow, DryRun: dryRun,
		Logger: j.log.With("stream", flow.Stream, "flow", flow.Name), Metrics: prometheus.NewRegistry(),
	}
}

func (j *Job) streamOptions() jetstream.Options {
	return jetstream.Options{Conns: j.conns, Buffer: new(buffer.Pool).Join(), Observer: jetstream.Unobserved{}, Survey: &j.survey}
}

func (j *Job) replicaOptions() replica.Options {
	return replica.Options{Conns: j.conns, Buffer: new(buffer.Pool).Join(), Survey: &j.survey}
}

func (j *Job) source(env connector.Env) (connector.Source, error) {
	if settings, ok := env.Flow.SourceSettings.(connector.SourceSettings); ok {
		return settings.NewSource(env)
	}
	if env.Flow.Replica {
		return replica.NewSource(env, j.replicaOptions()), nil
	}
	return jetstream.NewSource(env, j.streamOptions()), nil
}

func (j *Job) target(env connector.Env) (connector.Target, error) {
	if settings, ok := env.Flow.TargetSettings.(connector.TargetSettings); ok {
		return settings.NewTarget(env)
	}
	if env.Flow.Replica {
		return replica.NewTarget(env, j.replicaOptions()), nil
	}
	return jetstream.NewTarget(env, j.streamOptions()), nil
}
