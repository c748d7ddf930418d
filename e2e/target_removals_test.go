package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// objectSize takes three chunks.
const objectSize = 300 << 10

// aroundRemoval makes a change to the target, and returns once a flow has had the chance to react to it.
type aroundRemoval func(p *pair, sr *srtest.Process, config string, change func())

func stoppedAndRunning(t *testing.T, test func(*testing.T, aroundRemoval)) {
	t.Parallel()
	t.Run("stopped", func(t *testing.T) {
		test(t, func(p *pair, sr *srtest.Process, config string, change func()) {
			sr.Stop()
			change()
			replicate(p.t, config)
		})
	})
	t.Run("running", func(t *testing.T) {
		test(t, func(p *pair, _ *srtest.Process, _ string, change func()) {
			change()
			p.waitForLooks()
		})
	})
}

// waitForLooks waits until sr asks about the target once each of its periodic checks has had a turn.
func (p *pair) waitForLooks() {
	p.t.Helper()
	const longestInterval = 3500 * time.Millisecond
	next := overhear(p.t, p.target, "$JS.API.STREAM.INFO.*")
	for began := time.Now(); time.Since(began) < longestInterval; {
		next()
	}
}

// putThree stores version 1 of "oldest", 2 of "middle" and 3 of "newest".
func (s *stores) putThree() map[string]int {
	s.t.Helper()
	versions := map[string]int{}
	for i, name := range []string{"oldest", "middle", "newest"} {
		s.put(name, i+1, objectSize)
		versions[name] = i + 1
	}
	return versions
}

// pushThrough copies one more object, behind anything that is being copied again.
func (s *stores) pushThrough(name string) {
	s.t.Helper()
	s.put(name, 9, 100)
	natstest.Retry(s.t, "finding object "+name, func(ctx context.Context) error {
		_, err := s.copied().GetInfo(ctx, name)
		return err
	})
}

func requireObjects(t *testing.T, store jetstream.ObjectStore, versions map[string]int) {
	t.Helper()
	for name, version := range versions {
		body, err := store.GetBytes(t.Context(), name)
		if got := natstest.Number(body); err != nil || got != version {
			t.Errorf("object %s is version %d, want %d; error: %v", name, got, version, err)
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

func TestOldestObjectDeletedAtTheTargetChangesNothingElse(t *testing.T) {
	stoppedAndRunning(t, func(t *testing.T, around aroundRemoval) {
		s := newStores(t, "A", 0)
		versions := s.putThree()
		sr := s.replicate()
		s.expect(versions, 0)
		around(s.pair, sr, s.config(), func() { natstest.Must(t, s.copied().Delete(t.Context(), "oldest")) })
		s.pushThrough("last")

		delete(versions, "oldest")
		requireObjects(t, s.copied(), versions)
		if _, err := s.copied().GetInfo(t.Context(), "oldest"); !errors.Is(err, jetstream.ErrObjectNotFound) {
			t.Errorf("the deleted object is back; error: %v", err)
		}
	})
}

func TestCopyAfterTheOldestObjectWasDeletedAtTheTarget(t *testing.T) {
	s := newStores(t, "B", 0)
	versions := s.putThree()
	exits(t, 0, byFile(t, "copy", s.config()))
	natstest.Must(t, s.copied().Delete(t.Context(), "oldest"))
	exits(t, 0, byFile(t, "copy", s.config()), "copied 0 ")
	delete(versions, "oldest")
	requireObjects(t, s.copied(), versions)
}

func TestOldestObjectOverwrittenAtTheOtherSiteStaysOverwritten(t *testing.T) {
	s := newStores(t, "A", 0)
	versions := s.putThree()
	exits(t, 0, byFile(t, "copy", s.config()))
	_, err := s.copied().PutBytes(t.Context(), "oldest", natstest.Payload(4, objectSize))
	natstest.Must(t, err)
	versions["oldest"] = 4

	// The flow forth looks before the flow back has brought the new version.
	s.replicate()
	s.pushThrough("last")
	versions["last"] = 9
	requireObjects(t, s.copied(), versions)
	replicate(t, srtest.Config("WEST", srtest.Flow("OBJ_A", s.targetURL, s.sourceURL)))
	natstest.Eventually(t, natstest.Patience, "the new version at the first site", func() bool {
		body, _ := s.from.GetBytes(t.Context(), "oldest")
		return natstest.Number(body) == 4
	})
	requireObjects(t, s.copied(), versions)
	requireObjects(t, s.from, versions)
}

func TestOldestKeyCompactedAtTheTargetChangesNothingElse(t *testing.T) {
	stoppedAndRunning(t, func(t *testing.T, around aroundRemoval) {
		b := newBuckets(t, "A", jetstream.KeyValueConfig{History: 5})
		b.put("oldest", "1")
		b.put("edited", "2")
		b.put("newest", "3")
		sr := b.replicate()
		b.expect(map[string]string{"oldest": "1", "edited": "2", "newest": "3"})
		kv := b.copied()
		around(b.pair, sr, b.config(), func() {
			_, err := kv.PutString(t.Context(), "edited", "at the target")
			natstest.Must(t, err)
			natstest.Must(t, kv.Delete(t.Context(), "oldest"))
			natstest.Must(t, kv.PurgeDeletes(t.Context(), jetstream.DeleteMarkersOlderThan(-1)))
		})
		b.source.Fill("$KV.A.last", 1, 1, 10)
		b.target.Expect("KV_A", "$KV.A.last", 1, 1)
		if writes := b.target.Info("KV_A").State.LastSeq; writes != 6 {
			t.Fatalf("four copies and two writes of its own made %d at the target", writes)
		}
		b.expect(map[string]string{"edited": "at the target", "newest": "3", "last": string(natstest.Payload(1, 10))})
	})
}

func TestOldestMessageDeletedAtAnEphemeralFlowsTargetChangesNothingElse(t *testing.T) {
	stoppedAndRunning(t, func(t *testing.T, around aroundRemoval) {
		p := ordersPair(t, 10)
		config := p.config("ephemeral: true")
		sr := replicate(t, config)
		p.expect(1, 10)
		around(p, sr, config, func() { natstest.Must(t, ordersOn(t, p.target).DeleteMsg(t.Context(), 1)) })
		p.fill(11, 11)
		p.expect(2, 11)
	})
}

func TestObjectsCopiedBetweenAPurgeAndItsRefillStayReadable(t *testing.T) {
	s := newStores(t, "A", 0)
	versions := s.putThree()
	s.replicate()
	s.expect(versions, 0)

	stream, err := s.target.JS.Stream(t.Context(), "OBJ_A")
	natstest.Must(t, err)
	natstest.Must(t, stream.Purge(t.Context()))
	s.put("after the purge", 4, objectSize)
	versions["after the purge"] = 4
	natstest.Retry(t, "waiting for the refill", func(ctx context.Context) error {
		_, err := s.copied().GetInfo(ctx, "newest")
		return err
	})
	s.pushThrough("last")
	requireObjects(t, s.copied(), versions)
}
