package replicator

import (
	"context"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
)

// replicaEnds is [flow.ends] for a replica.
func (f *flow) replicaEnds() (connector.Source, connector.Target) {
	opts := replica.Options{Conns: f.conns, Buffer: f.share, Fills: &f.fills, Observer: replicaObserver{f}, DecodeHeaders: f.hooks.Result != nil}
	source, target := replica.NewSource(f.env(), opts), replica.NewTarget(f.env(), opts)
	if f.dryRun {
		return source, dryTarget{real: target, log: f.log}
	}
	return source, target
}

// replicaObserver is how a replica reaches its flow.
type replicaObserver struct{ *flow }

func (o replicaObserver) Pace(ctx context.Context, messages, bytes int) error {
	err := o.pacer.wait(ctx, o.health)
	o.pacer.owe(messages, bytes)
	return err
}

func (o replicaObserver) Filled(messages, bytes uint64) {
	o.counts.add(func(t *totals) {
		t.read, t.readBytes = t.read+messages, t.readBytes+bytes
		t.copied, t.copiedBytes = t.copied+messages, t.copiedBytes+bytes
	})
	o.health.reached(targetEnd)
	o.health.mu.Lock()
	defer o.health.mu.Unlock()
	o.health.state = Copying
	o.health.sound(time.Now())
}

func (o replicaObserver) Report(standing replica.Standing) {
	o.health.mu.Lock()
	defer o.health.mu.Unlock()
	o.health.replica, o.health.drift = standing, standing.Differences
}
