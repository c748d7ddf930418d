// Package switchover changes which of two clusters holds the primary: it promotes replicas,
// demotes an old primary to a replica, and migrates an account.
//
// A promotion succeeds only if the source has nothing that the promoted stream lacks, unless it is forced.
// A demotion deletes nothing until what only that stream holds is safely in a file.
// Each can be killed at any moment, and run again.
package switchover

import (
	"log/slog"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/jetstream/fill"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// DefaultSettle is how long a stream must have been left alone before its applications count as stopped.
const DefaultSettle = 3 * time.Second

// Job is one command's work on the replica flows of a validated configuration.
type Job struct {
	config *config.Config
	settle time.Duration
	log    *slog.Logger
	conns  *natsconn.Pool
	fills  fill.Budget

	mu      sync.Mutex
	stage   string
	measure func() (done, total uint64)
}

// NewJob starts nothing. A settle of 0 does not wait for the applications. Close the job when it is done.
func NewJob(cfg *config.Config, settle time.Duration, log *slog.Logger) *Job {
	return &Job{config: cfg, settle: settle, log: log, conns: natsconn.NewPool("sr "+cfg.Name, log)}
}

// Close ends the job's connections.
func (j *Job) Close() { j.conns.Close() }

// Progress says what is being counted, such as "messages filled", and how far that is. It may be called at any time.
func (j *Job) Progress() (stage string, done, total uint64) {
	j.mu.Lock()
	stage, measure := j.stage, j.measure
	j.mu.Unlock()
	if measure == nil {
		return "streams found", 0, 0
	}
	done, total = measure()
	return stage, done, max(done, total)
}

func (j *Job) begin(stage string, measure func() (done, total uint64)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stage, j.measure = stage, measure
}
