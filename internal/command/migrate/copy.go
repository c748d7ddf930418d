package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/replicator"
)

// PrepareCopy refuses a single pass that would repeat messages. With move, it is to empty work queues.
func (j *Job) PrepareCopy(ctx context.Context, move bool) error {
	for i := range j.Config.Streams {
		if flow := &j.Config.Streams[i]; flow.Discovers() && !flow.Replica {
			j.nameQueuesLeftOut(ctx, flow)
		}
	}
	if !j.AnyNames {
		return nil
	}
	flows, err := replicator.Flows(ctx, j.Config)
	if err != nil {
		return err
	}
	return each(reading, len(flows), func(i int) error { return j.nameCopy(ctx, &flows[i], move) })
}

// nameQueuesLeftOut tells of the work queues that a pattern matches and no flow copies.
func (j *Job) nameQueuesLeftOut(ctx context.Context, pattern *config.Flow) {
	conn, err := j.conns.Get(ctx, pattern.Source())
	if err != nil {
		return
	}
	streams, _ := jsapi.Streams(ctx, conn) // the copy reports a failure
	for _, info := range streams {
		name := info.Config.Name
		if info.Config.Retention == js.WorkQueuePolicy && pattern.Takes(name) &&
			!slices.ContainsFunc(j.Config.Streams, func(f config.Flow) bool { return f.Stream == name }) {
			j.log.Warn("a pattern takes no work queue; copy this one by its name", "stream", name, "messages", info.State.Msgs)
		}
	}
}

// nameCopy makes sure that a copy under made-up names repeats nothing that has been put on
// the target: it goes on under the names of the flow that did so, or refuses.
func (j *Job) nameCopy(ctx context.Context, flow *config.Flow, move bool) error {
	if _, err := j.openSource(ctx, flow); err != nil {
		return err
	}
	if flow.Replica { // it has no names, and refuses any stream but its own
		return nil
	}
	p, err := j.openPair(ctx, flow)
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound, jsapi.NotEnabled), errors.Is(err, natsconn.ErrDenied):
		return nil // the copy makes the target, or writes to it unseen
	case err != nil:
		return err
	case p.mayHaveBeenConsumed() && (!move || p.source.info.Config.Retention != js.WorkQueuePolicy):
		return fmt.Errorf("messages have been consumed from the target %s, and nothing shows whether they were copies of these; "+
			"give --name NAME to copy all regardless", flow.TargetStream)
	case p.site == j.Config.Name && p.flow.Name == flow.Name:
		return nil
	case j.discovers, // a pattern's streams all go under one name
		p.durable == nil, p.durable.Config.FilterSubject != flow.FilterSubject, p.source.info.Config.Retention != js.LimitsPolicy:
		return p.alreadyCopied()
	}
	j.Config.Name, j.Config.Streams[0].Name = p.site, p.flow.Name
	return nil
}

// mayHaveBeenConsumed reports whether the target is a queue that has had messages, and holds no copy to go on from.
func (p *pair) mayHaveBeenConsumed() bool {
	target := p.target.info
	return p.allBare && target.Config.Retention != js.LimitsPolicy && target.State.LastSeq >= max(target.Config.FirstSeq, 1)+target.State.Msgs
}

func (p *pair) alreadyCopied() error {
	return fmt.Errorf("stream %s already has copies of these subjects by %s/%s, which may have selected other messages; "+
		"give --name %[2]s/%[3]s to go on after them, or a new name to copy regardless", p.flow.TargetStream, p.site, p.flow.Name)
}
