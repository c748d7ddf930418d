package couchbase

import (
	"fmt"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
)

func TestAnEventWaitsForEveryCopy(t *testing.T) {
	s := newScene(t)
	r := s.open()
	for _, slow := range []couchbasetest.Copy{couchbasetest.Active, couchbasetest.Replica} {
		s.bucket.PausePersistence(slow)
		s.bucket.Set("k", "1")
		s.expectNothing(r)
		s.bucket.ResumePersistence()
		s.expect(r.Take(1), "k=1")
	}
}

func TestAnEphemeralBucket(t *testing.T) {
	s := newScene(t)
	s.bucket.MakeEphemeral()
	s.bucket.Set("k", "1")
	s.settings.HoldUntil = replicated
	s.expect(s.drain(), "k=1")
}

func TestAWriteThatAFailoverLosesIsNeverSent(t *testing.T) {
	s := newScene(t)
	keys := inOrder("kept", "other", "lost", "later")
	s.bucket.Set(keys[0], "1")
	s.bucket.Set(keys[1], "1")
	// The snapshot leaves out the first write, and so is unsafe although it begins with one that is persisted.
	s.bucket.PausePersistence(couchbasetest.Replica)
	s.bucket.Set(keys[0], "lost")
	s.bucket.Set(keys[2], "lost")
	r := s.open()
	s.expectNothing(r)
	s.bucket.FailOver()
	s.bucket.Set(keys[3], "1")
	s.expect(r.Take(3), keys[0]+"=1", keys[1]+"=1", keys[3]+"=1")
	if rollbacks(r) != 0 {
		t.Errorf("%d rollbacks", rollbacks(r))
	}
}

// Events that wait for ever must not keep the end of their stream from being read.
func TestAFailoverWithAFullBudget(t *testing.T) {
	s := newScene(t)
	s.bucket.PausePersistence(couchbasetest.Replica)
	for n := range 200 {
		s.bucket.Set(fmt.Sprint(n), strings.Repeat("x", 100_000))
	}
	r := s.open()
	s.expectNothing(r)
	s.await("flow control", s.cluster.HeldBack)
	s.bucket.FailOver()
	s.bucket.Set("later", "1")
	s.expect(r.Take(1), "later=1")
}

func TestStreamsAreOpenedAgain(t *testing.T) {
	s := newScene(t)
	r := s.open()
	for round, disturb := range []func(){
		func() {},
		func() { s.bucket.Move(share{index: 1, count: 2}.vbuckets(couchbasetest.FewVBuckets)...) },
		s.bucket.EndSlowStreams,
		s.bucket.FailOver,
	} {
		var want []string
		for n := range 200 {
			if n == 100 {
				disturb()
			}
			s.bucket.Set(fmt.Sprint(n), fmt.Sprint(round))
			want = append(want, fmt.Sprint(n, "=", round))
		}
		s.expect(r.Take(len(want)), want...)
	}
	r.Confirm()
	r.Stop()
	s.expect(s.drain())
}

func TestARollbackIsFollowedAndCounted(t *testing.T) {
	s := newScene(t)
	key := inOrder("k")[0]
	r := s.open()
	s.bucket.Set(key, "1")
	r.Take(1)
	s.bucket.Set(key, "lost")
	lost := r.Take(1)[0]
	s.bucket.LoseAfter(0, 1)
	s.bucket.Set(key, "2")
	msgs := r.Take(1)
	s.expect(msgs, key+"=2")
	if m := msgs[0]; rollbacks(r) != 1 || m.ID == lost.ID || m.Version <= lost.Version {
		t.Errorf("after %d rollbacks, %+v followed %+v", rollbacks(r), m, lost)
	}
	r.Confirm()
	r.Stop()
	s.expect(s.drain())
}

func TestARollbackToZeroStopsTheFlow(t *testing.T) {
	keys := inOrder("a", "b")
	for name, lose := range map[string]func(*scene){
		"a purge": func(s *scene) {
			s.bucket.Delete("", keys[0])
			s.bucket.PurgeTombstones()
		},
		"a flush":      func(s *scene) { s.bucket.Flush() },
		"a new bucket": func(s *scene) { s.bucket = s.cluster.Bucket("shop") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.bucket.Set(keys[0], "1")
			s.drain()
			lose(s)
			s.bucket.Set(keys[1], "1")
			s.expectFatal("allow_reread")
			s.expectFatal("allow_reread")
			if findings := fmt.Sprint(s.source().Check(t.Context())); !strings.Contains(findings, "allow_reread") {
				t.Errorf("the check found %s", findings)
			}
			s.settings.AllowReread = true
			s.expect(s.drain(), keys[1]+"=1")
			s.settings.AllowReread = false
			s.expect(s.drain())
		})
	}
}

func TestAnInterruptedFirstPassStopsOnlyIfItMissedADeletion(t *testing.T) {
	s := newScene(t)
	keys := inOrder("a", "purged", "b")
	s.bucket.Set(keys[0], "1")
	s.bucket.Delete("", keys[1])
	s.bucket.Set(keys[2], "1")
	s.bucket.PurgeTombstones()
	for range 2 {
		r := s.open()
		msgs := r.Take(2)
		s.expect(msgs, keys[0]+"=1", keys[2]+"=1")
		r.Commit(msgs[0])
		r.Stop()
	}
	s.bucket.Delete("", keys[0])
	s.bucket.PurgeTombstones()
	s.expectFatal("allow_reread")
}

// The rest of a snapshot may hold the only state of a document from before the run began.
func TestASingleRunFinishesItsSnapshot(t *testing.T) {
	s := newScene(t)
	keys := inOrder("early", "late")
	s.bucket.Set(keys[0], "1")
	s.env.Once = true
	source := s.source()
	r := connectortest.OpenSource(s, source)
	s.bucket.Set(keys[1], "1")
	s.bucket.Set(keys[0], "2")
	r.Commit(r.Take(2)[0])
	r.Stop()
	s.expect(connectortest.OpenSource(s, source).Take(1), keys[0]+"=2")
}
