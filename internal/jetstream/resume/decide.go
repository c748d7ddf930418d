package resume

import (
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// Facts is all that [Decide] goes by.
type Facts struct {
	Checkpoint checkpoint.Checkpoint
	Source     SourceFacts
	Target     TargetFacts

	// Known says that the checkpoint's confirmation is about this target, which has not lost that copy.
	Known bool
	// Newest is the newest copy, unless that is the confirmed one or there is none.
	Newest *provenance.Copy
	// CheckedTo is the sequence up to which the target has been searched, and Ended is the batch that was last ended.
	CheckedTo uint64
	Ended     string
	// Position is the last message that the target has, in the source's present sequences.
	Position checkpoint.Point

	// Hole, unless it is nil, is the last copy before a message that the target left out.
	Hole *checkpoint.Point
	// Restored is the last of the source's own messages in a target that has no copy.
	Restored checkpoint.Point
	// EarlierSource says that the target has copies, under the flow's names, from before the source was made.
	EarlierSource bool
	// Purged says that the target has been purged, and is to be refilled.
	Purged bool
	// ReadAgain says that the floor has passed messages which the target may have lost.
	ReadAgain bool
	// ResendIsFree says that the target will drop by their ids all the copies since the confirmed one.
	ResendIsFree bool
}

// SourceFacts describe the source: its id, its first and last sequences, and whether it keeps the checkpoint.
type SourceFacts struct {
	ID          string
	First, Last uint64
	Durable     bool
	// Backlog is how many messages the flow is sure to copy at once, if it has copied none yet.
	Backlog uint64
}

// TargetFacts describe the target, and how it is written.
type TargetFacts struct {
	ID, Address, Cover, Rule string
	Replicated, Queue        bool
	// Refills says that it is filled again after a purge.
	Refills bool
	// Removed counts the messages that it has had and has no more.
	Removed uint64
}

// Reason says why a flow goes on where it does.
type Reason string

// The reasons. All but the first two are worth a warning.
const (
	FirstStart      Reason = "the target has no copy yet"
	Continuing      Reason = "going on after the newest copy"
	HoldsOriginals  Reason = "the target stream holds the source's own messages, as after a restore; going on after them"
	LeftOut         Reason = "the target refused a message and stored later ones, which will be repeated after it"
	SourceRecreated Reason = "the source stream was recreated; copying it from its start"
	TargetRestored  Reason = "the target stream was restored; going on from its last copy"
	TargetRecreated Reason = "the target stream was recreated; refilling it"
	TargetPurged    Reason = "the target stream was purged; refilling it"
)

// Rewinds reports whether what was copied before will be copied again.
func (r Reason) Rewinds() bool {
	return r == TargetRestored || r == TargetRecreated || r == TargetPurged
}

// Decision is where a flow goes on, and why.
type Decision struct {
	Reason Reason
	// Checkpoint is saved before anything is written, so that the next process decides the same.
	Checkpoint checkpoint.Checkpoint
	// After is the last message that the target has.
	After checkpoint.Point
	// Exact says that nothing later has been copied.
	Exact bool
	Start ingest.Start
	// Previous is After's sequence, if its copy is known to have provenance headers.
	Previous uint64
}

// firstCopies is about how many go in a first write.
const firstCopies = 256

// latest is the confirmation brought up to the newest copy that was found.
func (f *Facts) latest() checkpoint.Confirmation {
	c := f.Checkpoint.Confirmed
	if !f.Known {
		c = checkpoint.Confirmation{Source: c.Source}
	}
	if found := f.Newest; found != nil {
		c.After, c.Copied, c.Batch, c.Subject, c.Round = found.TargetSeq, found.Point(), found.BatchID, found.Subject, found.Round
	} else if f.Restored.Seq > 0 {
		c.After, c.Copied, c.RestoredTo = f.Restored.Seq, f.Restored, f.Restored.Seq
	}
	return c
}

// confirmed is the confirmation that the flow may go on from.
func (f *Facts) confirmed() checkpoint.Confirmation {
	if f.ResendIsFree {
		return f.Checkpoint.Confirmed
	}
	c := f.latest()
	if f.Hole != nil {
		c.Copied = *f.Hole
	}
	return c
}

// Decide weighs what the target holds against the checkpoint. now is a time on the
// target's clock, in Unix ms, that is after the facts. newEpoch is for a floor that goes back.
func Decide(f Facts, now int64, newEpoch string) Decision {
	c, confirmed := f.Checkpoint, f.confirmed()
	if f.ReadAgain {
		c.Floor = c.UnrecordedFrom - 1
	}
	d := Decision{Reason: reason(&f), After: f.Position, Exact: f.Newest != nil && !f.ResendIsFree}
	// A source that has lost the message may have kept a floor beyond it.
	goesBack := f.Position != confirmed.Copied || d.Reason == TargetRestored
	confirmed.Copied = f.Position

	if c.Guessed && f.Newest != nil {
		// This is no first start after all: the old tool ran beside the target, or the durable was deleted.
		goesBack = true
		c.First = min(c.First, d.After.Whole()+1)
	}
	if !f.Known && f.Newest == nil {
		confirmed.Announces = f.Source.Durable
		if !f.Target.Queue {
			confirmed.Round = f.Target.Removed // it may remember the ids of copies that were removed
		}
	}
	switch d.Reason {
	case FirstStart:
		if f.Source.Durable { // without a durable, this may be a later start whose copies are all bare
			confirmed.After = f.CheckedTo
		}
	case HoldsOriginals:
		goesBack = c.Confirmed.Target != ""
	case LeftOut:
		confirmed.Round = f.CheckedTo
	case SourceRecreated:
		c.First = 1
	case TargetPurged:
		confirmed.Round, confirmed.Unpurged = f.CheckedTo, f.CheckedTo+1
		confirmed.Refill = checkpoint.Refill{Through: f.Position.Whole(), Kept: f.CheckedTo}
	}
	startsOver := d.Reason == SourceRecreated || d.Reason == TargetRecreated || d.Reason == TargetPurged
	if startsOver {
		goesBack, d.Exact = true, true
		d.After = checkpoint.Point{Seq: min(max(c.First, f.Source.First)-1, f.Source.Last)}
		confirmed.After, confirmed.Copied, confirmed.Bare, confirmed.RestoredTo = f.CheckedTo, checkpoint.Point{}, 0, 0
	}

	if f.Target.Refills && confirmed.Unpurged == 0 {
		confirmed.Unpurged = confirmed.After
		if confirmed.Copied.Seq == 0 { // the first copies arrive together, so a purge takes them all
			confirmed.Unpurged = f.CheckedTo + min(max(f.Source.Backlog, 1), firstCopies)
		}
	}

	if goesBack {
		c.Epoch = newEpoch
	}
	if floor := d.After.Whole(); goesBack || floor > c.Floor {
		c.Floor, c.Last, c.QuietFrom = floor, d.After, 0
		if d.After.Part > 0 {
			c.Last = checkpoint.Point{Seq: floor}
		}
	}
	c.Confirmed = f.label(confirmed, c.Floor, now)
	c.Guessed, c.UnrecordedFrom = false, 0
	c.Skipped.Through = min(c.Skipped.Through, c.Floor) // what follows the floor is read with the present filter
	d.Checkpoint = c

	d.Start = ingest.Start{CheckedTo: f.CheckedTo}
	if confirmed.Copied.Seq > 0 {
		d.Start.LastCopyAt = confirmed.After
	}
	if f.Target.Replicated {
		d.Start.Inherited = f.Ended
	}
	if f.Newest != nil && f.Newest.SourceID == f.Source.ID && f.Newest.Point() == d.After {
		d.Previous = d.After.Seq
	}
	return d
}

func reason(f *Facts) Reason {
	lost := !f.Known && f.Checkpoint.Confirmed.Target != ""
	switch {
	case f.Purged:
		return TargetPurged
	case f.Hole != nil:
		return LeftOut
	case f.Restored.Seq > 0:
		return HoldsOriginals
	case lost && f.Newest != nil:
		return TargetRestored
	case lost:
		return TargetRecreated
	case f.Known || f.Newest != nil:
		return Continuing
	case f.Checkpoint.Guessed && f.EarlierSource:
		return SourceRecreated
	}
	return FirstStart
}

// label says of a confirmation which streams it is about, and how the copies after it are made.
func (f *Facts) label(c checkpoint.Confirmation, floor uint64, now int64) checkpoint.Confirmation {
	was := f.Checkpoint.Confirmed
	if !f.Known || c.After != was.After || c.Copied != was.Copied {
		c.Millis = now
	}
	// A target that has the flow's copies is the same stream under a new id, or was restored from it.
	if f.Known || f.Newest != nil {
		c.Formerly = was.Formerly
		if was.Target != "" && was.Target != f.Target.ID {
			c.Formerly = withID(was.Formerly, was.Target)
		}
	}
	c.Target, c.Address, c.Source = f.Target.ID, f.Target.Address, f.Source.ID
	c.Cover, c.Rule, c.Broken, c.Passed = f.Target.Cover, f.Target.Rule, "", 0
	if floor > c.Copied.Seq {
		c.Passed = floor
	}
	return c
}
