package jetstream

import (
	"cmp"
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// maxTraces bounds the round trips for a source with many subjects.
const maxTraces = 4

// checkApart fails if the source would store the copies too. Domains that a leaf
// node joins have streams of their own, but a message goes to those of both.
func (e *ends) checkApart(ctx context.Context) error {
	if e.source == nil {
		return nil
	}
	source := e.source.Stream()
	domain := source.Domain
	if domain == e.api.Conn.Domain() {
		return nil
	}
	heard := source.Info.Config.Subjects
	traces := 0
	for _, copied := range e.mapping.Patterns(heard) {
		for _, pattern := range heard {
			both, ok := subjects.Intersect(copied, pattern)
			if !ok || !subjects.Overlap(both, e.mapping.Cover(cmp.Or(e.env.Flow.FilterSubject, ">"))) {
				continue
			}
			traces++
			if traces > maxTraces {
				return nil
			}
			if e.api.Conn.WouldStore(ctx, plan.SubjectIn(both), domain, source.Name()) {
				return fmt.Errorf("%w: the flow would feed its own source: stream %s would also store the copies on %s, through a leaf node's link; set target_subject_prefix, or deny those subjects on the link",
					connector.ErrFatal, source.Name(), both)
			}
		}
	}
	return nil
}
