package driver

import (
	"context"

	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// finder reads a flow's copies back from the target. A copy is nil if there is none.
type finder interface {
	// lastOn gives the last message on a subject, if that is a copy.
	lastOn(ctx context.Context, subject string) (*provenance.Copy, error)
	newestAbove(ctx context.Context, after uint64) (*provenance.Copy, error)
	// noCompetitor fails if another attempt has a copy above after, and up to upTo.
	noCompetitor(ctx context.Context, after, upTo uint64) error
	isMine(batch string) bool
	// overtakenBy ends an attempt that has met a copy which it did not write, so that the next goes on after it.
	overtakenBy(c *provenance.Copy) error
}

// look answers an [ingest.Look]. subject is the last one sent. It runs beside the driver.
func look(ctx context.Context, f finder, asked ingest.Look, subject string) ingest.Looked {
	result := ingest.Looked{Batch: asked.Batch, Searched: asked.Search}
	newest, err := f.lastOn(ctx, subject)
	if err == nil && asked.Search && (newest == nil || newest.TargetSeq <= asked.After) {
		newest, err = f.newestAbove(ctx, asked.After)
	}
	switch {
	case err != nil:
		result.Searched = true // ending the batch will tell, or name the fault
	case newest == nil || newest.TargetSeq <= asked.After:
	case !f.isMine(newest.BatchID):
		result.Err = f.overtakenBy(newest)
	case newest.BatchID == asked.Batch:
		result.TargetSeq, result.Seq, result.Part = newest.TargetSeq, newest.Seq, newest.Part
		if asked.Behind {
			result.Err = f.noCompetitor(ctx, asked.After, newest.TargetSeq-1)
		}
	}
	return result
}
