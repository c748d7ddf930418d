//go:build soak

package e2e

import (
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/converge"
)

// TestSoakCouchbaseConverges deals each kind of target as many faults as the flag says, over many settings.
func TestSoakCouchbaseConverges(t *testing.T) {
	const faultsEach = 20
	converge.Suite{SR: programs.SR(t), Seed: *seedFlag, Histories: *faultsFlag / faultsEach, Faults: faultsEach, NewSource: newDealtCollection}.Run(t)
}
