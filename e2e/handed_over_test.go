package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// handedOverPair has copied payloads 1 to 5 of a source with these settings, and handed the target over.
func handedOverPair(t *testing.T, cfg jetstream.StreamConfig) *pair {
	p := newPair(t)
	p.source.Stream(cfg)
	p.fill(1, 5)
	exits(t, 0, byFile(t, "copy", p.config()))
	exits(t, 0, byFile(t, "cutover", p.config(), "--yes"))
	declare(t, p.target, cfg)
	return p
}

func TestAHandedOverTargetGetsRoomForHeadersOnlyWhenItNeedsIt(t *testing.T) {
	cfg := orders()
	cfg.MaxBytes = 300_000
	p := handedOverPair(t, cfg)
	sr := p.replicate()
	p.fill(6, 10)
	p.expect(1, 10)
	declare(t, p.target, cfg)

	p.fill(11, 2000) // which nearly fill the source
	p.expect(1, 2000)
	sr.WaitOutput(alarm, "room for headers.*no longer handed over")
	exits(t, 0, byFile(t, "verify", p.config()), "matches: 2000 messages")
}

func TestAHandedOverBucketThatStaysSmallIsLeftAlone(t *testing.T) {
	cfg := orders()
	cfg.MaxBytes, cfg.MaxMsgsPerSubject, cfg.AllowBatchPublish = 100_000, 5, true
	p := handedOverPair(t, cfg)
	p.replicate()
	for last := 10; last <= 500; last += 5 {
		p.fill(last-4, last)
		natstest.Eventually(t, natstest.Patience, "the copies", func() bool { return p.target.Info("ORDERS").State.LastSeq == uint64(last) })
	}
	declare(t, p.target, cfg)
}

func TestATargetHasItsSourcesFirstSequence(t *testing.T) {
	p, cfg := newPair(t), orders()
	cfg.FirstSeq = 1000
	p.source.Stream(cfg)
	for _, last := range []int{0, 0, 3, 6} { // the flow starts again on an empty target too
		p.fill(max(last-2, 1), last)
		if line := exits(t, 0, byFile(t, "copy", p.config())).Line(alarm); line != "" {
			t.Error(line)
		}
	}
	exits(t, 0, byFile(t, "verify", p.config()), "matches: 6 messages")
	exits(t, 0, byFile(t, "cutover", p.config(), "--yes"))
	declare(t, p.target, cfg)
}

func TestVerifyKnowsThatSRMadeAHandedOverTarget(t *testing.T) {
	p := handedOverPair(t, ordersOfAtMost(30))
	p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 1000 })
	p.fill(6, 50)
	exits(t, 0, byFile(t, "copy", p.config("no_target_create: true")))
	exits(t, 1, byFile(t, "verify", p.config()), "20 missing", "own limits have dropped it")
}

func TestSubjectsThatAResumedFlowAddsAreTakenOutWithoutTheSource(t *testing.T) {
	cfg := orders()
	cfg.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "orders.>", Destination: "stored.>"}
	p := handedOverPair(t, cfg)
	if line := exits(t, 0, byFile(t, "copy", p.config())).Line(alarm); line != "" {
		t.Error(line)
	}
	declare(t, p.target, cfg)

	p.fill(6, 7)
	exits(t, 0, byFile(t, "copy", p.config()), "more subjects.*no longer handed over")
	p.source.Stop()
	exits(t, 0, byFile(t, "cutover", srtest.Config("EAST", srtest.Flow("*", p.sourceURL, p.targetURL)), "--yes", "--streams-only"), "^hand over")
	declare(t, p.target, cfg)
	p.expect(1, 7)
}
