package jetstream

import (
	"context"

	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/natslink"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
)

// endBatch is a [resume.EndBatch].
func (w *writer) endBatch(ctx context.Context, id, subject string) error {
	patterns := w.stream.Info.Config.Subjects
	// Turning allow_batched off has ended every batch. One may still have left a hole, for which resume then looks.
	if len(patterns) == 0 || !w.stream.Info.Config.AllowBatchPublish {
		return nil
	}
	if !plan.Listens(patterns, subject) || len(subject) > natslink.ShortSubject {
		subject = plan.SubjectIn(patterns[0])
	}
	link, err := natslink.New(ctx, w.api.Conn, nil)
	if err != nil {
		return err
	}
	defer link.Close()
	return w.explain(driver.EndBatch(ctx, link, id, subject, resume.Replicated(w.stream.Info), w.tuning.Timeout()))
}
