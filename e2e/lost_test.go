package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// A power cut, like a copy of the disk, takes the newest messages and leaves the stream its creation time.
func TestTargetLosesCopiesAndOthersTakeTheirSequences(t *testing.T) {
	t.Parallel()
	for name, kept := range map[string]int{"the newest": 10, "all": 0} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, kept)
			p.target.Stream(orders())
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

// The durable is moved more often than its bookmark is saved, so the two can stand either side of the loss.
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

// A server checks an account's room twice for each message. If only the second check
// refuses one, the batch goes on with the next that fits, or else never gives its final answer.
func TestAccountFillsWhileAMessageIsBeingStored(t *testing.T) {
	t.Parallel()
	const rounds, each = 4, 200
	slowToCheck := nats.Header{"Padding": {strings.Repeat("Nats-", 8000)}}
	for name, smallEvery := range map[string]int{"the next does not fit": rounds * each, "the next fits": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target := natstest.Server(t, natstest.Config(`accounts { A { jetstream: on, users: [{user: a}] } }, no_auth_user: a`))
			account, err := target.Nodes[0].Embedded().LookupAccount("A")
			natstest.Must(t, err)
			limit := func(bytes int64) {
				natstest.Must(t, account.UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {
					MaxStore: bytes, MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1,
				}}))
			}
			p := pairOf(t, natstest.Server(t), target)
			p.source.Stream(orders())

			for last := each; last <= rounds*each; last += each {
				for n := last - each + 1; n <= last; n++ {
					header := slowToCheck
					if n%smallEvery == 0 {
						header = nil
					}
					p.source.Publish("orders.new", header, natstest.Payload(n, 10))
				}
				busyAt := account.JetStreamUsage().Store + 1<<20
				sr := p.replicate()
				for deadline := time.Now().Add(natstest.Patience); account.JetStreamUsage().Store < busyAt && time.Now().Before(deadline); {
					time.Sleep(50 * time.Microsecond)
				}
				limit(int64(account.JetStreamUsage().Store) + 1000)
				natstest.Eventually(t, natstest.Patience, "the flow to hold, or to be done", func() bool {
					return sr.Line(alarm, "held up") != "" || target.Newest("ORDERS", "") == last
				})
				limit(-1)
				natstest.Eventually(t, natstest.Patience, fmt.Sprint("payload ", last), func() bool { return target.Newest("ORDERS", "") == last })
				sr.Stop()
			}

			// What was stored behind a refused message comes again after it.
			var inOrder []int
			for _, n := range target.Numbers("ORDERS", "") {
				if n <= len(inOrder)+1 {
					inOrder = append(inOrder, n)
				}
			}
			natstest.Must(t, natstest.Audit(inOrder, 1, rounds*each))
		})
	}
}
