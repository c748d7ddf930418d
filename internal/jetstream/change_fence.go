package jetstream

import (
	"context"
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// changeCover is a pattern of the subjects of a database's changes.
func (w *writer) changeCover() string {
	if len(w.origin.Subjects) == 1 && w.stream.Info.Config.SubjectTransform == nil && !w.opts.Remapped {
		return w.mapping.Cover(w.origin.Subjects[0])
	}
	return w.cover()
}

// fenceChanges fences off the earlier writers of a flow from a database. It leaves a
// writer unfenced if the target cannot be read, or the source cannot be put in step with it.
func (w *writer) fenceChanges(ctx context.Context, prefix string) error {
	switch w.from.(type) {
	case connector.Refiller, connector.ChangeLog, connector.KeyedLog:
	default:
		return nil
	}
	if w.stream.Info == nil || w.env.DryRun {
		return nil
	}
	fence := &driver.ChangeFence{
		Target: w.stream, Cover: w.changeCover(), Identity: w.origin.Identity, Prefix: prefix, History: &w.history, UnreadAt: &w.unreadAt,
	}
	var end resume.EndBatch
	if w.stream.Info.Config.AllowBatchPublish {
		end = w.endBatch
	}
	switch err := fence.Raise(ctx, end); {
	case errors.Is(err, natsconn.ErrDenied):
		return nil
	case err != nil:
		return fmt.Errorf("searching stream %s for the last change: %w", w.api.Name, err)
	}
	w.changeFence, w.stream = fence, fence.Target
	return nil
}

// leasedLink sends nothing once the lease has ended. That protects the targets in which a fence finds no copies.
type leasedLink struct {
	driver.Link
	lease func() error
}

func (l leasedLink) Publish(subject string, ref ingest.Ref, header, body []byte) {
	if l.lease() == nil {
		l.Link.Publish(subject, ref, header, body)
	}
}

func (l leasedLink) Send() error {
	if err := l.lease(); err != nil {
		return err
	}
	return l.Link.Send()
}
