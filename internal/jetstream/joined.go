package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// This file refuses what would go wrong without a sign where an end is joined to other domains or accounts.

// maxTraces bounds the round trips for a source with many subjects.
const maxTraces = 4

// checkApart fails if the source would store the copies too. Domains that a leaf
// node joins have streams of their own, but a message goes to those of both.
func (w *writer) checkApart(ctx context.Context) error {
	if w.from == nil {
		return nil
	}
	source := w.from.stream
	domain := source.Conn.Domain()
	if domain == w.stream.Conn.Domain() {
		return nil
	}
	heard := w.from.info.Config.Subjects
	traces := 0
	for _, copied := range w.mapping.Patterns(heard) {
		for _, pattern := range heard {
			both, ok := subjects.Intersect(copied, pattern)
			if !ok || !subjects.Overlap(both, w.mapping.Cover(cmp.Or(w.env.Flow.FilterSubject, ">"))) {
				continue
			}
			if traces++; traces > maxTraces {
				return nil
			}
			if w.stream.Conn.WouldStore(ctx, subjectIn(both), domain, source.Name) {
				return fmt.Errorf("%w: the flow would feed its own source: stream %s hears %s over a leaf node's link; set target_subject_prefix, or deny them on the link",
					connector.ErrFatal, source.Name, both)
			}
		}
	}
	return nil
}

// checkAcksArrive fails if an account has imported a queue's API and not its acks, so that nothing would leave the queue.
func (r *reader) checkAcksArrive(ctx context.Context) error {
	if !r.stream.Conn.Imported() {
		return nil
	}
	_, err := r.stream.Conn.Ask(ctx, r.ackSubject(1), []byte("+WPI")) // "in progress" removes nothing
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("acknowledgements do not reach stream %s; the account must import $JS.ACK.> too: %w", r.stream.Name, err)
	}
	return err
}
