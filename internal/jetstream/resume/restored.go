package resume

import (
	"bytes"
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// RestoredTo finds the last of the source's own messages in the target, or gives the zero value.
// A target has those if it was restored from the source's backup, or once mirrored it.
// They have the source's very sequences and times, and come before all else.
//
// If it is the source that was restored, the target has had all that the backup brought, though it may have let go of some.
func (f *Flow) RestoredTo(ctx context.Context) (checkpoint.Point, error) {
	last, err := f.lastShared(ctx)
	if last.Seq == 0 || err != nil {
		return last, err
	}
	next, err := f.nextGone(ctx, last.Seq)
	if next == nil || !f.mayBeFromTarget(next) {
		return last, err
	}
	firstOwn, err := f.Source.SeqAt(ctx, f.Source.Info, f.Source.Info.Created)
	if err != nil {
		return last, fmt.Errorf("source: %w", err)
	}
	return checkpoint.Point{Seq: min(firstOwn-1, f.Target.Info.State.LastSeq)}, nil
}

// lastShared finds the newest message that is the same in both streams.
func (f *Flow) lastShared(ctx context.Context) (last checkpoint.Point, err error) {
	source, target := &f.Source.Info.State, &f.Target.Info.State
	low, high := max(source.FirstSeq, target.FirstSeq, 1), min(source.LastSeq, target.LastSeq)
	if source.Msgs == 0 || target.Msgs == 0 || target.FirstTime.After(source.LastTime) {
		return last, nil
	}
	// The oldest shows whether there are any, and the newest nearly always how many.
	for try, seq := 0, low; low <= high; try++ {
		shared, err := f.sharedFrom(ctx, seq, high)
		switch {
		case err != nil:
			return last, err
		case shared.Seq > 0:
			last, low = shared, shared.Seq+1
		default:
			high = seq - 1
		}
		seq = low + (high-low)/2
		if try == 0 {
			seq = high
		}
	}
	return last, nil
}

// sharedFrom looks at the first sequence from seq on that both streams have. It gives that message if it is the same in both.
func (f *Flow) sharedFrom(ctx context.Context, seq, last uint64) (none checkpoint.Point, err error) {
	const tries = 16
	for range tries {
		held, err := f.Target.Next(ctx, "", seq)
		if held == nil || held.Position.Seq > last {
			return none, err
		}
		original, err := f.Source.Next(ctx, "", held.Position.Seq)
		if err != nil {
			return none, fmt.Errorf("source: %w", err)
		}
		if original == nil {
			return none, nil
		}
		seq = original.Position.Seq
		if seq != held.Position.Seq {
			continue
		}
		if original.Time.Equal(held.Time) && f.Mapping.Apply(original.Subject) == held.Subject && bytes.Equal(original.Data, held.Data) {
			return provenance.PointOf(original), nil
		}
		break
	}
	return none, nil
}
