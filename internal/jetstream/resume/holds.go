package resume

import (
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
)

// StartOf tells the source of a decision.
func (f *Flow) StartOf(d Decision) connector.Start {
	holds := func(ctx context.Context, from uint64) (func(*connector.Message) bool, error) {
		return f.holds(ctx, d.Checkpoint, d.Start.CheckedTo, from)
	}
	return connector.Start{Checkpoint: d.Checkpoint, After: d.After, Exact: d.Exact, Holds: holds}
}

// holds is [connector.Start.Holds], for a target that had no copy above upTo when c was settled.
func (f *Flow) holds(ctx context.Context, c checkpoint.Checkpoint, upTo, from uint64) (func(*connector.Message) bool, error) {
	origin := provenance.NewIncarnation(f.Source.Stream, c.Formerly)
	copied := map[uint64]bool{c.Confirmed.Copied.Whole(): true} // it may be bare
	// replacedUpTo is, for a target that keeps only the latest, the newest original on each subject.
	replacedUpTo := map[string]uint64{}
	replaces, farEnough := Replaces(&f.Target.Info.Config), false
	visit := func(m *connector.Message) error {
		found := f.Names.CopyOf(m)
		if found == nil {
			return nil
		}
		if gave, err := origin.Gave(ctx, found.Hop); !gave {
			return err
		}
		farEnough = farEnough || found.Seq <= from
		if found.Seq >= from && found.Point().Part == 0 {
			copied[found.Seq] = true
			if replaces {
				replacedUpTo[m.Subject] = max(replacedUpTo[m.Subject], found.Seq)
			}
		}
		return nil
	}
	err := streamlog.Backwards{
		Low: max(f.Target.Info.State.FirstSeq, c.Confirmed.RestoredTo+1), High: upTo, Filter: f.Cover, Stretch: streamlog.FewSequences,
		Visit: visit, Enough: func() (bool, error) { return farEnough, nil },
	}.Run(ctx, f.Target.Scan)
	if err != nil {
		return nil, fmt.Errorf("searching stream %s for copies of what is still queued: %w", f.Target.Name(), err)
	}
	return func(m *connector.Message) bool {
		seq := m.Position.Seq
		return copied[seq] || seq <= c.Confirmed.RestoredTo || seq <= replacedUpTo[f.Mapping.Apply(m.Subject)]
	}, nil
}
