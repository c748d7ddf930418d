package couchbase

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestSavingCostsWhatChanged(t *testing.T) {
	s := newScene(t)
	// In the source's own bucket, a checkpoint is a change too.
	s.settings.Checkpoint.Bucket, s.settings.AllowReread = "shop", true
	r := s.open()
	s.bucket.Set("k", "1")
	r.Take(1)
	atStart := s.bucket.Writes()
	if atStart != 2*groups {
		t.Fatalf("the first start took %d writes", atStart)
	}
	r.Confirm()
	s.await("a save", func() bool { return s.bucket.Writes() > atStart })
	time.Sleep(2 * saveEvery)
	if got := s.bucket.Writes() - atStart; got != 1 {
		t.Errorf("one change took %d writes", got)
	}
	lag, err := r.Reader.(*reader).Lag(t.Context())
	if err != nil || lag.Messages != 0 {
		t.Errorf("the lag is %+v, %v", lag, err)
	}
}

func TestLagCountsWhatIsNotConfirmed(t *testing.T) {
	s := newScene(t)
	for n := range 50 {
		s.bucket.Set(fmt.Sprint(n), "1")
	}
	r := s.open()
	r.Commit(r.Take(50)[19])
	if lag, err := r.Reader.(*reader).Lag(t.Context()); err != nil || lag.Messages != 30 {
		t.Errorf("the lag is %+v, %v", lag, err)
	}
}

func TestCheckpointsInFiles(t *testing.T) {
	s := newScene(t)
	s.url = strings.Replace(s.url, couchbasetest.User, couchbasetest.Reader, 1)
	s.useFiles()
	s.bucket.Set("a", "1")
	s.expect(s.drain(), "a=1")
	s.bucket.Set("b", "1")
	s.expect(s.drain(), "b=1")

	file := filepath.Join(s.env.StateStore, "couchbase-"+s.source().checkpointName(), "3.json")
	for text, want := range map[string]string{"": "damaged", "{}": "damaged", `{"v":2}`: "upgrade sr"} {
		natstest.Must(t, os.WriteFile(file, []byte(text), 0o600))
		s.expectFatal(want)
	}
}

func TestTheStoredFormat(t *testing.T) {
	s := newScene(t)
	keys := inOrder("a", "b")
	s.bucket.Set(keys[0], "1")
	uuid, _ := s.bucket.Position(0)
	s.bucket.Set(keys[1], "1")
	s.meta.Set("_connector:sr:cab503e090bb7fe0:0",
		fmt.Sprintf(`{"v":1,"collections":[0],"positions":{"0":{"uuid":"%d","seqno":1,"snapshot_end":2,"settled":2,"version":1152921504606846976}}}`, uuid))
	msgs := s.drain()
	s.expect(msgs, keys[1]+"=1")
	if msgs[0].Version != 1<<60+1 {
		t.Errorf("the version is %d", msgs[0].Version)
	}
}

func TestPositionsOutlastAChangeOfPartitions(t *testing.T) {
	s := newScene(t)
	whole := s.settings
	for round, count := range []int{1, 3, 2} {
		var want, got []string
		for n := range 300 {
			s.bucket.Set(fmt.Sprint(n), fmt.Sprint(round))
			want = append(want, fmt.Sprint(n, "=", round))
		}
		for i := range count {
			if count > 1 {
				s.settings, s.env.Flow.Name = *whole.Partition("ORDERS", i, count).(*Settings), fmt.Sprint("ORDERS_", i)
			}
			part := describe(s.drain())
			if len(part) < 200/count {
				t.Errorf("partition %d of %d read %d documents", i, count, len(part))
			}
			got = append(got, part...)
		}
		s.expectLines(got, want...)
	}
}

func TestARecreatedTargetIsFilledFromTheFirstStart(t *testing.T) {
	s := newScene(t)
	s.env.Flow.StartAtEnd = true
	s.bucket.Set("before", "1")
	for i, target := range []string{"first", "second"} {
		r := s.open()
		if again := r.Reader.(*reader).Fills(t.Context(), target); again != (i > 0) {
			t.Fatalf("filling the %s target gave %t", target, again)
		}
		if i == 0 {
			s.bucket.Set("after", "1")
		}
		s.expect(r.Take(1), "after=1")
		r.Confirm()
		r.Stop()
	}
	s.expect(s.drain())
}

func TestTakingOverFromGoDCP(t *testing.T) {
	s := newScene(t)
	keys := inOrder("done", "next")
	s.bucket.Set(keys[0], "1")
	uuid, seqno := s.bucket.Position(0)
	s.bucket.Set(keys[1], "1")
	unmet := couchbasetest.KeyIn(5, "unmet")
	s.bucket.Set(unmet, "1")
	for group, bucketUUID := range map[string]string{"search": s.bucket.UUID(), "older": "0123"} {
		s.meta.Write(couchbasetest.Document{Key: "_connector:cbgo:" + group + ":checkpoint:0", Attributes: map[string]string{"cbgo": fmt.Sprintf(
			`{"checkpoint":{"snapshot":{"startSeqno":0,"endSeqno":%d},"vbuuid":%d,"seqno":%[1]d},"bucketUuid":%[3]q}`, seqno, uuid, bucketUUID)}})
	}
	s.settings.GoDCP.Bucket = "meta"
	for group, want := range map[string]string{"serach": "no checkpoint of the go-dcp group serach", "older": "another bucket"} {
		s.settings.GoDCP.Group = group
		if _, err := s.source().Open(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("group %s gave %v", group, err)
		}
	}
	s.settings.GoDCP.Group = "search"
	s.expect(s.drain(), keys[1]+"=1", unmet+"=1")
	s.settings.GoDCP.Bucket = "dropped-since"
	s.expect(s.drain())
}

// takeOverHere writes the file that go-dcp would leave at the present end of vBucket 0.
func (s *scene) takeOverHere() {
	uuid, seqno := s.bucket.Position(0)
	s.settings.GoDCP.File = srtest.File(s, "checkpoint.json", fmt.Sprintf(
		`{"0":{"checkpoint":{"snapshot":{"startSeqno":0,"endSeqno":%d},"vbuuid":%d,"seqno":%[1]d},"bucketUuid":%[3]q}}`, seqno, uuid, s.bucket.UUID()))
}

func TestTakingOverFromAFileOfGoDCP(t *testing.T) {
	s := newScene(t)
	keys := inOrder("done", "next")
	for text, want := range map[string]string{"": "not a checkpoint file", "{}": "not a checkpoint file", `{"3":{}}`: "vBucket 3"} {
		s.settings.GoDCP.File = srtest.File(t, "bad.json", text)
		if _, err := s.source().Open(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
	s.bucket.Set(keys[0], "1")
	s.takeOverHere()
	s.bucket.Set(keys[1], "1")
	s.expect(s.drain(), keys[1]+"=1")
}

func TestACollectionAddedAfterATakeoverIsReadWhole(t *testing.T) {
	s := newScene(t)
	key := inOrder("old")[0]
	s.bucket.CreateCollection("_default.users")
	s.bucket.Write(couchbasetest.Document{Collection: "_default.users", Key: key, Body: "1"})
	s.takeOverHere()
	s.expect(s.drain())
	s.settings.Collections, s.settings.AllowReread = []string{defaultName, "users"}, true
	s.expect(s.drain(), key+"=1")
}

func TestARecreatedIndexIsFilledAgain(t *testing.T) {
	s := newScene(t)
	keys := inOrder("done", "next")
	s.bucket.Set(keys[0], "1")
	s.takeOverHere()
	s.bucket.Set(keys[1], "1")
	writesTo := func(r *connectortest.Reading, incarnation string) error {
		return r.Reader.(*reader).WritesTo(t.Context(), map[string]string{"orders": incarnation, "users": "kept"})
	}
	r := s.open()
	natstest.Must(t, writesTo(r, ""))
	first := r.Take(1)[0]
	natstest.Must(t, writesTo(r, "first"))
	r.Confirm()
	if err := writesTo(r, "second"); !errors.Is(err, connector.ErrReopen) {
		t.Fatalf("an index that was recreated under the flow gave %v", err)
	}
	r.Stop()

	r = s.open()
	natstest.Must(t, writesTo(r, "second"))
	again := r.Take(2)
	s.expect(again, keys[0]+"=1", keys[1]+"=1")
	if again[0].Version <= first.Version {
		t.Errorf("%+v came after %+v", again[0], first)
	}
	r.Confirm()
	r.Stop()

	// The other index would keep this document.
	s.bucket.Delete("", keys[0])
	s.bucket.PurgeTombstones()
	r = s.open()
	natstest.Must(t, writesTo(r, "third"))
	r.Stop()
	s.expectFatal("allow_reread")
	s.settings.AllowReread = true
	s.expect(s.drain(), keys[1]+"=1")
}

func TestAPositionStopsBeforeTheFirstUnconfirmedMessage(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		const vbuckets = 3
		var start checkpoints
		for group := range vbuckets {
			start[group].Positions = map[int]position{}
		}
		l := newLedger(&start)
		// Each vBucket has the number of each event's message, or 0.
		var events [vbuckets][]uint64
		var added, confirmed uint64
		for range 40 {
			vbucket := rapid.IntRange(0, vbuckets-1).Draw(t, "vbucket")
			next := position{Seqno: uint64(len(events[vbucket]) + 1)}
			switch rapid.IntRange(0, 2).Draw(t, "action") {
			case 0:
				added = l.add(vbucket, next)
				events[vbucket] = append(events[vbucket], added)
			case 1:
				l.move(vbucket, next)
				events[vbucket] = append(events[vbucket], 0)
			default:
				confirmed = rapid.Uint64Range(confirmed, added).Draw(t, "confirmed")
				l.confirm(confirmed)
			}
			for vbucket, numbers := range events {
				want := 0
				for want < len(numbers) && numbers[want] <= confirmed {
					want++
				}
				if got := l.position(vbucket).Seqno; got != uint64(want) {
					t.Fatalf("vBucket %d is at %d, want %d", vbucket, got, want)
				}
			}
		}
	})
}

func TestAFlushWhileTheFlowIsDownIsNoticedByDefault(t *testing.T) {
	s := newScene(t)
	s.useFiles()
	s.bucket.Set("flushed", "1")
	s.drain()
	s.bucket.Flush()
	s.expectFatal("allow_reread")
}

func TestAQuietCollectionKeepsAheadOfThePurge(t *testing.T) {
	s := newScene(t)
	s.bucket.CreateCollection("sales.busy")
	keys := inOrder("a", "b", "other")
	s.bucket.Set(keys[0], "1")
	r := s.open()
	r.Take(1)
	r.Confirm()
	s.bucket.Delete("sales.busy", keys[2])
	_, end := s.bucket.Position(0)
	reader := r.Reader.(*reader)
	s.await("the position to pass the other collection's deletion", func() bool {
		natstest.Must(t, reader.skipOtherCollections(t.Context()))
		return reader.ledger.position(0).Seqno == end
	})
	r.Stop()
	s.bucket.PurgeTombstones()
	s.bucket.Set(keys[1], "1")
	s.expect(s.drain(), keys[1]+"=1")
}

func TestAStreamSkipsNoChangeThatItHasYetToBring(t *testing.T) {
	t.Parallel()
	s := stream{received: 5, ready: wake.New()}
	s.skip(6, 9)
	s.skip(5, 4)
	if len(s.events) > 0 {
		t.Errorf("it skipped to %+v", s.events)
	}
}
