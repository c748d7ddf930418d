package converge

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/servertest"
)

// Suite runs histories of one kind of source against every kind of target.
type Suite struct {
	// SR is the path of the program.
	SR string
	// Seed is that of the first history, and each further one has the next. 0 picks one.
	Seed uint64
	// Histories is how many each target gets, and Faults is as in [History].
	Histories, Faults int
	// NewSource makes a database for one history.
	NewSource func(t *testing.T, random *rand.Rand) Source
}

// Run runs each history as a parallel subtest, which is named after its target and its seed.
func (s Suite) Run(t *testing.T) {
	if s.Seed == 0 {
		s.Seed = 1 + rand.Uint64N(1<<32)
	}
	search := servertest.StartOpenSearch(t)
	for n := range uint64(max(s.Histories, 1)) {
		for i, kind := range Kinds() {
			t.Run(fmt.Sprintf("%s/seed_%d", kind, s.Seed+n), func(t *testing.T) {
				t.Parallel()
				random := rand.New(rand.NewPCG(s.Seed+n, uint64(i)))
				History{SR: s.SR, Source: s.NewSource(t, random), Target: NewTarget(t, kind, search), Random: random, Faults: s.Faults}.Run(t)
			})
		}
	}
}
