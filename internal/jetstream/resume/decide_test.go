package resume

import (
	"testing"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// pointAt is a source message in these tests, where each is stored a second after the last.
func pointAt(seq uint64) checkpoint.Point {
	return checkpoint.Point{Seq: seq, Millis: int64(seq) * 1000}
}

// underWay describes a flow that began at source sequence 5, and has confirmed 20 as the target's 16.
func underWay() Facts {
	return Facts{
		Checkpoint: checkpoint.Checkpoint{
			Source: "source", Epoch: "old", First: 5, Floor: 20, Last: pointAt(20),
			Confirmed: checkpoint.Confirmation{Target: "target", Source: "source", After: 16, Copied: pointAt(20)},
		},
		Source: SourceFacts{ID: "source", First: 1, Last: 100, Durable: true},
		Target: TargetFacts{ID: "target"},
		Known:  true, CheckedTo: 40, Position: pointAt(20),
	}
}

func (f *Facts) find(sourceSeq, targetSeq uint64) {
	f.Position = pointAt(sourceSeq)
	f.Newest = &provenance.Copy{Hop: provenance.Hop{Seq: sourceSeq, Millis: f.Position.Millis}, TargetSeq: targetSeq}
	f.Newest.SourceID = f.Source.ID
}

func (f *Facts) startAfresh() {
	f.Checkpoint = checkpoint.Checkpoint{Source: "source", Epoch: "old", First: 5, Floor: 4, Guessed: true}
	f.Known, f.Position = false, checkpoint.Point{}
}

func TestDecide(t *testing.T) {
	// outcome is the part of a decision that says what is copied next, and how.
	type outcome struct {
		reason Reason
		// after and floor are sequences of the source, and searchAfter is one of the target.
		after, floor, searchAfter, round uint64
		newEpoch                         bool
	}
	for name, c := range map[string]struct {
		change func(*Facts)
		want   outcome
	}{
		"a first start passes over what the target held": {
			(*Facts).startAfresh,
			outcome{reason: FirstStart, floor: 4, searchAfter: 40},
		},
		"a first start with no durable may have bare copies": {
			func(f *Facts) { f.startAfresh(); f.Source.Durable = false },
			outcome{reason: FirstStart, floor: 4},
		},
		"a first start avoids the ids of removed copies": {
			func(f *Facts) { f.startAfresh(); f.Target.Removed = 7 },
			outcome{reason: FirstStart, floor: 4, searchAfter: 40, round: 7},
		},
		"nothing is new since the confirmation": {
			func(*Facts) {},
			outcome{reason: Continuing, after: 20, floor: 20, searchAfter: 16},
		},
		"a newer copy moves the floor": {
			func(f *Facts) { f.find(30, 26) },
			outcome{reason: Continuing, after: 30, floor: 30, searchAfter: 26},
		},
		"a floor beyond the newest copy stays": {
			func(f *Facts) { f.find(30, 26); f.Checkpoint.Floor = 50 },
			outcome{reason: Continuing, after: 30, floor: 50, searchAfter: 26},
		},
		"an unrecorded floor is taken back": {
			func(f *Facts) { f.Checkpoint.Floor, f.Checkpoint.UnrecordedFrom, f.ReadAgain = 50, 25, true },
			outcome{reason: Continuing, after: 20, floor: 24, searchAfter: 16},
		},
		"a message that is copied in part stays above the floor": {
			func(f *Facts) { f.find(30, 26); f.Newest.Part, f.Newest.Parts, f.Position.Part = 1, 3, 1 },
			outcome{reason: Continuing, after: 30, floor: 29, searchAfter: 26},
		},
		"copies overrule a guessed start": {
			func(f *Facts) { f.startAfresh(); f.find(2, 2) },
			outcome{reason: Continuing, after: 2, floor: 2, searchAfter: 2, newEpoch: true},
		},
		"the source has lost the newest copy's original": {
			func(f *Facts) { f.find(30, 26); f.Position = checkpoint.Point{Seq: 12} },
			outcome{reason: Continuing, after: 12, floor: 12, searchAfter: 26, newEpoch: true},
		},
		"the target holds a backup of the source": {
			func(f *Facts) { f.startAfresh(); f.Restored, f.Position = pointAt(33), pointAt(33) },
			outcome{reason: HoldsOriginals, after: 33, floor: 33, searchAfter: 33},
		},
		"the target left a message out": {
			func(f *Facts) { f.find(30, 26); f.Hole, f.Position = new(pointAt(22)), pointAt(22) },
			outcome{reason: LeftOut, after: 22, floor: 22, searchAfter: 26, round: 40},
		},
		"a new source is copied from its start": {
			func(f *Facts) { f.startAfresh(); f.EarlierSource = true },
			outcome{reason: SourceRecreated, searchAfter: 40, newEpoch: true},
		},
		"a restored target has an older copy": {
			func(f *Facts) { f.Known, f.Target.ID = false, "restored"; f.find(10, 6) },
			outcome{reason: TargetRestored, after: 10, floor: 10, searchAfter: 6, newEpoch: true},
		},
		"a new target is refilled from the flow's start": {
			func(f *Facts) { f.Known, f.Target.ID, f.CheckedTo = false, "new", 0 },
			outcome{reason: TargetRecreated, after: 4, floor: 4, newEpoch: true},
		},
		"a purged target is refilled with what the source still has": {
			func(f *Facts) { f.Purged, f.Target.Refills, f.Source.First = true, true, 9 },
			outcome{reason: TargetPurged, after: 8, floor: 8, searchAfter: 40, round: 40, newEpoch: true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			facts := underWay()
			c.change(&facts)
			d := Decide(facts, 1, "new")
			saved := d.Checkpoint
			got := outcome{d.Reason, d.After.Seq, saved.Floor, saved.Confirmed.After, saved.Confirmed.Round, saved.Epoch == "new"}
			if got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
			if saved.Guessed || saved.UnrecordedFrom != 0 || saved.Confirmed.Target != facts.Target.ID {
				t.Errorf("the checkpoint is not settled: %+v", saved)
			}
		})
	}
}

func TestOnlyATargetWithCopiesInheritsItsFormerID(t *testing.T) {
	facts := underWay()
	facts.Known, facts.Target.ID = false, "another"
	if got := Decide(facts, 1, "new").Checkpoint.Confirmed.Formerly; got != "" {
		t.Errorf("an empty target was formerly %q", got)
	}
	facts.find(10, 6)
	if got := Decide(facts, 1, "new").Checkpoint.Confirmed.Formerly; got != "target" {
		t.Errorf("a restored target was formerly %q", got)
	}
}
