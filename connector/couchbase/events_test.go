package couchbase

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestEveryKindOfEvent(t *testing.T) {
	s := newScene(t)
	s.bucket.Set("replaced", "1")
	s.bucket.Set("replaced", "2")
	s.bucket.Set("binary é/\x01", "\x00\xff")
	s.bucket.Set("empty", "")
	s.bucket.Write(couchbasetest.Document{Key: "packed", Body: `{"a":"aaaaaaaa"}`, Compressed: true, Attributes: map[string]string{"meta": "{}"}})
	s.bucket.Delete("", "gone")
	s.bucket.Expire("", "old")
	for _, key := range []string{"_txn:atr-1-#2", "_txn:client-record", "_sync:seq", "_connector:cbgo:g:checkpoint:1"} {
		s.bucket.Set(key, "{}")
	}
	msgs := s.drain()
	s.expect(msgs, "replaced=2", "binary é/\x01=\x00\xff", "empty=", `packed={"a":"aaaaaaaa"}`, "gone deleted", "old deleted")
	if m := msgs[0]; m.Subject != "ORDERS.shop._default" || m.Collection != "_default" || time.Since(m.Time).Abs() > time.Hour {
		t.Errorf("got %+v", m)
	}
	s.expect(s.drain())
}

func TestCollections(t *testing.T) {
	s := newScene(t)
	for _, path := range []string{"sales.orders", "sales.users", "sales.other", "_default.orders"} {
		s.bucket.CreateCollection(path)
		s.bucket.Write(couchbasetest.Document{Collection: path, Key: "7", Body: path})
	}
	s.settings.Scope, s.settings.Collections = "sales", []string{"users", "orders"}
	r := s.open()
	msgs := r.Take(2)
	s.expect(msgs, "7=sales.orders", "7=sales.users")
	for _, m := range msgs {
		if "sales."+m.Collection != string(m.Data) || !slices.Contains(r.Origin().Subjects, m.Subject) || !r.Origin().ManyCollections {
			t.Errorf("got %+v from %+v", m, r.Origin())
		}
	}
	r.Confirm()
	r.Stop()

	s.settings.Collections = []string{"users"}
	s.expect(s.drain())
	s.settings.Collections = []string{"users", "other"}
	s.expectFatal("collection other has been added")
	s.settings.AllowReread = true
	s.expect(s.drain(), "7=sales.other", "7=sales.users")

	s.settings.AllowReread = false
	opened := s.bucket.StreamsOpened()
	r = s.open()
	s.expectNothing(r)
	s.await("every stream to be open", func() bool { return s.bucket.StreamsOpened() == opened+couchbasetest.FewVBuckets })
	s.bucket.DropCollection("sales.other")
	if _, err := r.Rest(); !strings.Contains(err.Error(), "collection other has been dropped") {
		t.Fatal(err)
	}
	s.bucket.CreateCollection("sales.other")
	s.expectFatal("created again")
}

func TestVersionsRiseWhenTheCASDoesNot(t *testing.T) {
	s := newScene(t)
	s.bucket.Set("k", "1")
	first := s.drain()[0]
	s.bucket.Write(couchbasetest.Document{Key: "k", Body: "2", Written: time.Now().Add(-time.Hour)})
	if second := s.drain()[0]; second.Version <= first.Version || second.Time.Before(first.Time) {
		t.Errorf("%+v came after %+v", second, first)
	}
}

// The target has the first state, and the repeat has only the second, whose CAS is lower.
func TestVersionsRiseAboveWhatWasSentAndNotConfirmed(t *testing.T) {
	for _, ending := range []string{"stop", "crash"} {
		t.Run(ending, func(t *testing.T) {
			s := newScene(t)
			s.useFiles()
			s.bucket.Set("k", "1")
			r := s.open()
			first := r.Take(1)[0]
			if ending == "crash" {
				left := t.TempDir()
				natstest.Must(t, os.CopyFS(left, os.DirFS(s.env.StateStore)))
				s.env.StateStore = left
			}
			r.Stop()
			s.bucket.Write(couchbasetest.Document{Key: "k", Body: "2", Written: time.Now().Add(-time.Hour)})
			if second := s.drain()[0]; second.Version <= first.Version {
				t.Errorf("%+v came after %+v", second, first)
			}
		})
	}
}

func TestAChangeKeepsItsTimeAfterAnOrderlyStop(t *testing.T) {
	s := newScene(t)
	s.drain()
	written := time.Now().Add(-time.Hour)
	s.bucket.Write(couchbasetest.Document{Key: "k", Body: "1", Written: written})
	if got := s.drain()[0].Time; got.Sub(written).Abs() > time.Second {
		t.Errorf("the time is %v, want %v", got, written)
	}
}

// A replay may leave out what came before a change, so a higher CAS has to be enough.
func TestVersionsFollowTheCAS(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		cas := func(ticks, counter uint64) uint64 { return ticks<<casCounterBits | counter }
		ticks, counter := rapid.Uint64Range(1<<44, 1<<46).Draw(t, "ticks"), rapid.Uint64Range(0, 1<<counterBits-2).Draw(t, "counter")
		version := versionAfter(0, cas(ticks, counter))
		for _, later := range []uint64{cas(ticks, counter+1), cas(ticks+rapid.Uint64Range(1, 40).Draw(t, "later"), 0)} {
			if versionAfter(0, later) <= version {
				t.Fatalf("the version of %#x is not above %#x", later, version)
			}
		}
		if want := int64(cas(ticks, 0) / 1e6); timeOf(version).UnixMilli() != want {
			t.Fatalf("the time is %v, want %d ms", timeOf(version), want)
		}
	})
}

func TestBodies(t *testing.T) {
	t.Parallel()
	const compressed, attributes = 2, 4
	withAttributes := "\x00\x00\x00\x08\x00\x00\x00\x04a\x001\x00body"
	for _, c := range []struct {
		datatype    uint8
		value, want string
	}{
		{attributes, withAttributes, "body"},
		{attributes | compressed, string(snappy.Encode(nil, []byte(withAttributes))), "body"},
		{attributes, "\x00\x00\x00\x09short", "error"},
		{attributes, "\x00", "error"},
		{compressed, "\x09damaged", "error"},
	} {
		body, err := bodyOf(c.datatype, []byte(c.value))
		if (err != nil) != (c.want == "error") || err == nil && string(body) != c.want {
			t.Errorf("%q gave %q, %v", c.value, body, err)
		}
	}
}

func TestAStalledTargetHoldsTheServer(t *testing.T) {
	s := newScene(t)
	const count, size = 400, 100_000
	for n := range count {
		s.bucket.Set(fmt.Sprint(n), strings.Repeat("x", size))
	}
	r := s.open()
	r.Take(1)
	s.await("the budget to be spent", func() bool {
		spent := r.Reader.(*reader).budget
		if spent.TryAcquire(size) {
			spent.Release(size)
			return false
		}
		return s.cluster.HeldBack()
	})
	sent := s.cluster.SendNoops()
	s.await("the noops to be answered", func() bool { return sent > 0 && s.cluster.NoopsAnswered() == sent })
	r.Take(count - 1)

	largest := strings.Repeat("y", 20<<20)
	s.bucket.Set("plain", largest)
	s.bucket.Write(couchbasetest.Document{Key: "packed", Body: largest, Compressed: true})
	for _, m := range r.Take(2) {
		if string(m.Data) != largest {
			t.Errorf("%s has %d bytes", m.Key, len(m.Data))
		}
	}
}

func TestReview(t *testing.T) {
	s := newScene(t)
	keys := inOrder("same", "changed", "deleted", "gone", "back")
	for _, key := range keys[:3] {
		s.bucket.Set(key, "1")
	}
	s.bucket.Delete("", keys[3])
	s.bucket.Delete("", keys[4])
	msgs := s.drain()
	s.bucket.Set(keys[1], "2")
	s.bucket.Delete("", keys[2])
	s.bucket.Set(keys[4], "2")
	got, err := s.source().Review(t.Context(), msgs)
	natstest.Must(t, err)
	if want := []connector.Recency{connector.Newest, connector.Superseded, connector.Superseded, connector.Newest, connector.Superseded}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
