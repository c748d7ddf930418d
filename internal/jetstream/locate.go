package jetstream

import (
	"context"
	"fmt"
	"time"
)

// locate finds what p, from the life of the stream that source names, is in the
// stream as it is now. A restored stream may have lost messages and reused their
// sequences, but never for an earlier time: what is newer than p is not copied.
func (r *reader) locate(ctx context.Context, p point, source string) (point, error) {
	if p.Seq > r.info.State.LastSeq { // another process may have copied it since the stream was opened
		info, err := r.currentInfo(ctx)
		if err != nil {
			return p, err
		}
		r.info = info
	}
	state := r.info.State
	switch {
	case r.mirrorIsBehind(p):
		return p, fmt.Errorf("mirror %s has reached sequence %d, and %d was copied before; waiting for it to catch up", r.stream.Name, state.LastSeq, p.Seq)
	case source != r.id && !r.inherited():
		return point{}, nil
	case p.Millis == 0:
		return point{Seq: min(p.Seq, state.LastSeq)}, nil
	case source == r.id && p.Seq < state.FirstSeq:
		return p, nil
	}
	m, err := r.stream.Get(ctx, p.Seq)
	switch {
	case err != nil:
		return p, fmt.Errorf("reading sequence %d: %w", p.Seq, err)
	case m != nil && m.Time.UnixMilli() == p.Millis:
		return p, nil
	case m != nil && m.Time.UnixMilli() < p.Millis:
		return point{}, nil // another stream's messages altogether
	}
	newer, err := r.stream.SeqAt(ctx, r.info, time.UnixMilli(p.Millis+1))
	if err != nil || newer > p.Seq {
		return p, err
	}
	return point{Seq: newer - 1}, nil
}

// locateFloor reports whether the stream has changed below mark's floor, and if so the last message that is dealt with.
func (r *reader) locateFloor(ctx context.Context, mark bookmark) (last point, moved bool, err error) {
	last, err = r.locate(ctx, mark.Last, mark.Source)
	moved = mark.Source != r.id || last != mark.Last || mark.Floor > r.info.State.LastSeq
	if err != nil || moved || mark.QuietFrom == 0 || mark.QuietFrom > mark.Floor || r.how == byDurable {
		return last, moved, err
	}
	// What was lost may be only what the filter passed over, and those sequences be in use again.
	m, err := r.stream.Next(ctx, r.env.Flow.FilterSubject, mark.QuietFrom)
	if m == nil || m.Position.Seq > mark.Floor {
		return last, false, err
	}
	return point{Seq: m.Position.Seq - 1}, true, nil
}

// mirrorIsBehind reports whether the stream is a mirror that may yet get p again, as one does that
// was recreated. It holds nothing newer, so waiting for it delays no copy.
func (r *reader) mirrorIsBehind(p point) bool {
	state := r.info.State
	return r.info.Config.Mirror != nil && state.LastSeq < p.Seq && p.Millis > 0 && (state.Msgs == 0 || state.LastTime.UnixMilli() <= p.Millis)
}

// inherited reports whether the stream holds messages from before it was made,
// as one does that is restored or mirrors another.
func (r *reader) inherited() bool {
	return r.info.State.Msgs > 0 && r.info.State.FirstTime.Before(r.info.Created)
}
