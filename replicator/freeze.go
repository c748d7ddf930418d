package replicator

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	// freezeLimit is as long as an elected leader could be frozen and still go on.
	freezeLimit = election.DefaultLease
	// holdLimit is how long the source has to confirm that nobody else has read it.
	holdLimit = 10 * time.Second
)

var errFrozen = fmt.Errorf("the process was frozen: %w", connector.ErrReopen)

// freezeGuard is the lease of an attempt that reads a database with no election. While its
// process is frozen another may be started in its place, and write newer values than those
// that it has read. Few targets can refuse the older ones, so they must not be sent.
type freezeGuard struct {
	log  *slog.Logger
	fail context.CancelCauseFunc
	// clock is [time.Now].
	clock func() time.Time

	mu sync.Mutex
	// isHeld is nil unless the source can show that no other process has read it.
	isHeld  func() bool
	awakeAt time.Time
	err     error
}

// guardsFreezes is false for a stream, whose frozen reader goes on to the newer values itself.
func (f *flow) guardsFreezes() bool {
	return f.config.SourceSettings != nil && !f.ballot.held() && !f.dryRun
}

func newFreezeGuard(log *slog.Logger, fail context.CancelCauseFunc, clock func() time.Time) *freezeGuard {
	return &freezeGuard{log: log, fail: fail, clock: clock, awakeAt: clock()}
}

// start keeps looking at the clock until stop is called, so that a quiet flow does not seem frozen.
func (g *freezeGuard) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for g.check() == nil {
			if backoff.Sleep(ctx, freezeLimit/8) != nil {
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// ask lets the attempt go on after a freeze for as long as the source says that it is the only reader.
func (g *freezeGuard) ask(ctx context.Context, source connector.Holder) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isHeld = func() bool {
		ctx, cancel := context.WithTimeout(ctx, holdLimit)
		defer cancel()
		for source.StillHolds(ctx) {
			if g.advance() <= freezeLimit { // or else the answer is stale already
				return true
			}
		}
		return false
	}
}

// check is [connector.Env.Lease]. Every writer waits while it asks the source.
func (g *freezeGuard) check() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	gap := g.advance()
	if g.err != nil || gap <= freezeLimit || g.isHeld != nil && g.isHeld() {
		return g.err
	}
	g.log.Warn("the process was frozen, so the flow drops what it had read and goes on from its checkpoint", "frozen", gap.Round(time.Second))
	g.err = errFrozen
	g.fail(errFrozen)
	return g.err
}

// advance returns the time since it was last called. Only the wall clock runs while a machine is suspended.
func (g *freezeGuard) advance() time.Duration {
	before := g.awakeAt
	g.awakeAt = g.clock()
	return max(g.awakeAt.Sub(before), g.awakeAt.Round(0).Sub(before.Round(0)))
}
