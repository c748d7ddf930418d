package migrate

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The ladder may stop reading as soon as it is complete, and must still agree with a search of everything.
func TestALadderFindsTheLastCopyAtOrBelowEachPosition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sources := rapid.SliceOfDistinct(rapid.Uint64Range(1, 60), rapid.ID).Draw(t, "copied")
		slices.Sort(sources)
		var steps []*Step
		for _, next := range rapid.SliceOfN(rapid.Uint64Range(1, 70), 1, 8).Draw(t, "positions") {
			steps = append(steps, &Step{SourceSeq: next})
		}
		l := newLadder(steps)
		for i := len(sources) - 1; i >= 0 && !l.complete(); i-- {
			l.add(link{sources[i], uint64(3*i + 5)})
		}
		for _, s := range steps {
			var want link
			for i, seq := range sources {
				if seq < s.SourceSeq {
					want = link{seq, uint64(3*i + 5)}
				}
			}
			if got := l.at(s.SourceSeq - 1); got != want {
				t.Fatalf("before %d: got %v, want %v", s.SourceSeq, got, want)
			}
		}
	})
}
