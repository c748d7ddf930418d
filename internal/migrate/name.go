package migrate

import (
	"context"
	"errors"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/jsapi"
	"github.com/streamreplicator/sr/internal/natsconn"
	"github.com/streamreplicator/sr/replicator"
)

// NameCopy makes sure that a copy under made-up names repeats nothing that another flow
// has put on the target: it goes on under that flow's names, or refuses.
func (j *Job) NameCopy(ctx context.Context) error {
	flow := &j.Config.Streams[0]
	if !j.AnyNames || !betweenStreams(flow) {
		return nil
	}
	if flow.Discovers() {
		return j.refuseRepeats(ctx)
	}
	if _, err := j.openSource(ctx, flow); err != nil {
		return err
	}
	p, err := j.copiedByAnother(ctx, flow)
	switch {
	case p == nil:
		return err
	case p.durable == nil || p.durable.Config.FilterSubject != flow.FilterSubject || p.source.info.Config.Retention != js.LimitsPolicy:
		return p.alreadyCopied()
	}
	j.Config.Name, flow.Name = p.site, p.flow.Name
	return nil
}

// refuseRepeats is for a pattern, whose streams all go under one name.
func (j *Job) refuseRepeats(ctx context.Context) error {
	flows, err := replicator.Flows(ctx, j.Config)
	if err != nil {
		return err
	}
	return each(len(flows), func(i int) error {
		p, err := j.copiedByAnother(ctx, &flows[i])
		if p != nil {
			return p.alreadyCopied()
		}
		return err
	})
}

// copiedByAnother gives the pair under the names of the target's newest copy, or nil if those are flow's own or there is none.
func (j *Job) copiedByAnother(ctx context.Context, flow *config.Flow) (*pair, error) {
	p, err := j.openPair(ctx, flow)
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound, jsapi.NotEnabled), errors.Is(err, natsconn.ErrDenied):
		return nil, nil // the copy makes the target, or writes to it unseen
	case err != nil, p.site == j.Config.Name && p.flow.Name == flow.Name:
		return nil, err
	}
	return p, nil
}

func (p *pair) alreadyCopied() error {
	return fmt.Errorf("stream %s already has copies of these subjects by %s/%s, which may have selected other messages; "+
		"give --name %[2]s/%[3]s to go on after them, or a new name to copy regardless", p.flow.TargetStream, p.site, p.flow.Name)
}
