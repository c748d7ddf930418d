package e2e

import (
	"slices"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// A power cut, like a copy of the disk, takes the newest messages and leaves the stream its creation time.
func TestTargetLosesCopiesAndOthersTakeTheirSequences(t *testing.T) {
	t.Parallel()
	for name, kept := range map[string]int{"the newest": 10, "all": 0} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, kept)
			p.target.Stream(batched(orders()))
			sr := p.replicate()
			p.waitStarted()
			p.target.WaitFor("ORDERS", kept)
			restore := backUpDisk(t, p.target)
			p.fill(kept+1, 20)
			p.expect(1, 20)
			sr.Stop()

			restore()
			p.target.Fill("orders.theirs", 1, 30, 10)
			p.fill(21, 21)
			p.replicate().WaitOutput(alarm, "target stream")
			p.target.Expect("ORDERS", "orders.new", 1, 21)
		})
	}
}

// The durable is moved more often than its checkpoint is saved, so the two can stand either side of the loss.
func TestTargetLosesCopiesThatOnlyTheDurableHasPassed(t *testing.T) {
	p := ordersPair(t, 10)
	sr := p.replicate()
	p.expect(1, 10)
	sr.Stop()

	p.fill(11, 21)
	_, err := p.source.JS.ResetConsumerToSequence(t.Context(), "ORDERS", durable, 21)
	natstest.Must(t, err)
	p.replicate()
	p.expect(1, 21)
}

// The last message that the filter selected is still there, so it does not show that the source was restored.
func TestSourceLosesWhatTheFilterPassedOverAndHandsThoseSequencesOutAgain(t *testing.T) {
	p := ordersPair(t, 10)
	link := p.linkTo("source", 0)
	restore := backUpDisk(t, p.source)
	p.source.Fill("orders.other", 1, 20, 10)
	p.replicate("filter_subject: orders.new")
	p.expect(1, 10)
	natstest.Eventually(t, natstest.Patience, "the position to pass the other subject", func() bool {
		position, err := p.source.JS.Consumer(t.Context(), "ORDERS", durable)
		return err == nil && position.CachedInfo().Delivered.Stream == 30
	})

	link.Refuse()
	restore()
	p.fill(11, 40)
	link.Heal()
	p.expect(1, 40)
}

func TestDeletedCopiesAreNotTakenForLostOnes(t *testing.T) {
	p := ordersPair(t, 10)
	sr := p.replicate()
	p.expect(1, 10)
	sr.Stop()

	p.target.Fill("orders.theirs", 1, 30, 10)
	natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 10))
	p.fill(11, 11)
	p.replicate()
	p.target.WaitFor("ORDERS", 40)
	if have := p.target.Numbers("ORDERS", "orders.new"); !slices.Equal(have, []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 11}) {
		t.Errorf("the target holds %v", have)
	}
}
