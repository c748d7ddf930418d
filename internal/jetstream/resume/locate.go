package resume

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// Locate finds what p is in the source as it is now. related says that p is known to be of this
// stream, or of the one that it was restored from. A restored stream may have lost messages and reused
// their sequences, but never for an earlier time: what is newer than p has not been copied.
func Locate(ctx context.Context, source connector.Stream, p checkpoint.Point, related bool) (_ checkpoint.Point, err error) {
	info := source.Info
	if p.Seq > info.State.LastSeq { // another process may have copied it since the stream was opened
		if info, err = source.Current(ctx); err != nil {
			return p, err
		}
	}
	related = related || provenance.Inherited(source)
	switch {
	case mirrorIsBehind(info, p):
		return p, fmt.Errorf("mirror %s has reached sequence %d, and %d was copied before; waiting for it to catch up", source.Name(), info.State.LastSeq, p.Seq)
	case p.Millis == 0 && related:
		return checkpoint.Point{Seq: min(p.Seq, info.State.LastSeq)}, nil
	case p.Millis == 0:
		return checkpoint.Point{}, nil
	case related && p.Seq < info.State.FirstSeq:
		return p, nil
	}
	m, err := source.Get(ctx, p.Seq)
	switch {
	case err != nil:
		return p, fmt.Errorf("reading sequence %d: %w", p.Seq, err)
	case m != nil && m.Time.UnixMilli() == p.Millis:
		return p, nil
	case !related, m != nil && m.Time.UnixMilli() < p.Millis:
		return checkpoint.Point{}, nil // another stream's messages altogether
	}
	newer, err := source.SeqAt(ctx, info, time.UnixMilli(p.Millis+1))
	if err != nil || newer > p.Seq {
		return p, err
	}
	return checkpoint.Point{Seq: newer - 1}, nil
}

// mirrorIsBehind reports whether a stream is a mirror that may yet get p again, as one does that
// was recreated. It holds nothing newer, so waiting for it delays no copy.
func mirrorIsBehind(info *js.StreamInfo, p checkpoint.Point) bool {
	state := &info.State
	return info.Config.Mirror != nil && state.LastSeq < p.Seq && p.Millis > 0 && (state.Msgs == 0 || state.LastTime.UnixMilli() <= p.Millis)
}

// Stored is what the source keeps of a flow.
type Stored struct {
	// Checkpoint is zero if there is none.
	Checkpoint checkpoint.Checkpoint
	// Passed is the sequence up to which the durable consumer has been moved, if that is how the floor is kept.
	Passed uint64
}

// StartingAt is the checkpoint of a flow's first start, at sequence first.
func StartingAt(source connector.Stream, first uint64) checkpoint.Checkpoint {
	state := &source.Info.State
	c := checkpoint.Checkpoint{Source: source.ID, First: first, Floor: min(max(first, state.FirstSeq, 1)-1, state.LastSeq), Guessed: true}
	if c.Floor == state.LastSeq && state.Msgs > 0 {
		c.Last = checkpoint.Point{Seq: state.LastSeq, Millis: state.LastTime.UnixMilli()}
	}
	return c
}

// Newer chooses between the checkpoint that the source has and the one that this process remembers.
// overtaken says that another process has gone further since.
func Newer(stored Stored, remembered checkpoint.Checkpoint) (newer checkpoint.Checkpoint, overtaken bool) {
	saved := stored.Checkpoint
	sameEpoch := saved.Source == remembered.Source && saved.Epoch == remembered.Epoch
	overtaken = sameEpoch && saved.Source != "" && max(saved.Floor, stored.Passed) > remembered.Floor
	if saved.Source == "" || sameEpoch && saved.Floor < remembered.Floor {
		return remembered, overtaken
	}
	return saved, overtaken
}

// CheckFloor holds a checkpoint against the source as it is now, and reports whether the floor had to go back.
// filter is the flow's, and newEpoch is for a floor that does.
func CheckFloor(ctx context.Context, source connector.Stream, filter string, c checkpoint.Checkpoint, stored Stored, newEpoch string) (_ checkpoint.Checkpoint, wentBack bool, err error) {
	if max(c.Floor, stored.Passed) > source.Info.State.LastSeq { // another process may have come that far since the stream was opened
		if source.Info, err = source.Current(ctx); err != nil {
			return c, false, err
		}
	}
	// Deleting a stream deletes its consumers, so one that still has the checkpoint was not recreated.
	related := c.Source == source.ID || c.Source == stored.Checkpoint.Source
	last, err := Locate(ctx, source, c.Last, related)
	if err != nil {
		return c, false, err
	}
	lastIsThere := last == c.Last && (related || last.Millis > 0)
	wentBack = !lastIsThere || c.Floor > source.Info.State.LastSeq
	if !wentBack && c.QuietFrom > 0 && c.QuietFrom <= c.Floor {
		// What was lost may be only what the filter passed over, and those sequences be in use again.
		m, err := source.Next(ctx, filter, c.QuietFrom)
		if err != nil {
			return c, false, err
		}
		if m != nil && m.Position.Seq <= c.Floor {
			last, wentBack = checkpoint.Point{Seq: m.Position.Seq - 1}, true
		}
	}

	if wentBack {
		c.Source, c.Formerly, c.Epoch = source.ID, "", newEpoch
		c.Floor, c.Last, c.First = last.Seq, last, min(c.First, last.Seq+1)
		c.QuietFrom, c.UnrecordedFrom, c.Unemptied = 0, 0, checkpoint.Unemptied{}
		c.Skipped.Through = min(c.Skipped.Through, c.Floor)
		return c, true, nil
	}
	if c.Source != source.ID { // only its creation time has changed
		c.Source, c.Formerly = source.ID, withID(c.Formerly, c.Source)
	}
	if passed := min(stored.Passed, source.Info.State.LastSeq); passed > c.Floor {
		c.UnrecordedFrom = cmp.Or(c.UnrecordedFrom, c.Floor+1)
		c.Floor, c.QuietFrom = passed, 0
	}
	return c, false, nil
}

// withID adds an id to a list, which keeps the last few.
func withID(list, id string) string {
	const kept = 16
	ids := append(strings.Fields(list), id)
	return strings.Join(ids[max(len(ids)-kept, 0):], " ")
}
