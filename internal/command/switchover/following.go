package switchover

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/replicator"
)

// troubleTimeout is how long a migration bears with a flow that is not ready. It can be run again, and goes on from where it was.
const troubleTimeout = time.Minute

// following is the flows that a migration runs.
type following struct {
	job        *Job
	replicator *replicator.Replicator
	stop       func()
	// troubledSince is when each stream's flow stopped being ready.
	troubledSince map[string]time.Time
}

// startFollowing runs flows until they are stopped, even if ctx ends before that.
func (j *Job) startFollowing(ctx context.Context, flows []config.Flow) (*following, error) {
	f := &following{job: j, stop: func() {}, troubledSince: map[string]time.Time{}}
	if len(flows) == 0 {
		return f, nil
	}
	r, err := replicator.New(j.configOf(flows), replicator.Options{Logger: j.log})
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { _ = r.Run(life) }) // it fails only when it is run twice
	f.replicator = r
	f.stop = func() {
		cancel()
		running.Wait()
	}
	return f, nil
}

func (f *following) flows() []replicator.FlowStatus {
	if f.replicator == nil {
		return nil
	}
	return f.replicator.Status().Flows
}

// runs reports whether these are the flows that are running.
func (f *following) runs(flows []config.Flow) bool {
	return slices.EqualFunc(f.flows(), flows, func(running replicator.FlowStatus, flow config.Flow) bool { return running.Stream == flow.Stream })
}

// awaitFilled waits until every replica is whole, and is being followed.
func (f *following) awaitFilled(ctx context.Context) error {
	if f.replicator != nil {
		f.job.begin("messages filled", copyProgress(f.replicator))
	}
	for slices.ContainsFunc(f.flows(), func(flow replicator.FlowStatus) bool { return flow.ConsumersAt.IsZero() }) {
		if err := f.err(); err != nil {
			return err
		}
		if err := backoff.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	return nil
}

// err is nil while each flow is well, or may yet recover.
func (f *following) err() error {
	for _, flow := range f.flows() {
		since, wasTroubled := f.troubledSince[flow.Stream]
		switch {
		case flow.Unready == "":
			delete(f.troubledSince, flow.Stream)
		case flow.State == replicator.Failed, wasTroubled && time.Since(since) > troubleTimeout:
			return fmt.Errorf("%s: %s", flow.Stream, flow.Unready)
		case !wasTroubled:
			f.troubledSince[flow.Stream] = time.Now()
		}
	}
	return nil
}

// sequences gives how far each stream's replica is known to reach.
func (f *following) sequences() map[string]uint64 {
	reached := map[string]uint64{}
	for _, flow := range f.flows() {
		reached[flow.Stream] = flow.Sequence
	}
	return reached
}
