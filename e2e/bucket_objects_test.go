package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// stores is a flow from the object store A to one that is called name.
type stores struct {
	*pair
	from jetstream.ObjectStore
	name string
}

func newStores(t *testing.T, name string, maxBytes int64) *stores {
	t.Helper()
	s := &stores{pair: newPair(t), name: name}
	s.create(maxBytes)
	return s
}

func (s *stores) create(maxBytes int64) {
	var err error
	s.from, err = s.source.JS.CreateObjectStore(s.t.Context(), jetstream.ObjectStoreConfig{Bucket: "A", MaxBytes: maxBytes})
	natstest.Must(s.t, err)
}

func (s *stores) config() string {
	return srtest.Config("EAST", srtest.Flow("OBJ_A", s.sourceURL, s.targetURL, "target_stream: OBJ_"+s.name))
}

func (s *stores) replicate() *srtest.Process { return replicate(s.t, s.config()) }

func (s *stores) put(name string, version, size int) *jetstream.ObjectInfo {
	s.t.Helper()
	info, err := s.from.PutBytes(s.t.Context(), name, natstest.Payload(version, size))
	natstest.Must(s.t, err)
	return info
}

func (s *stores) rename(from, to string) {
	s.t.Helper()
	natstest.Must(s.t, s.from.UpdateMeta(s.t.Context(), from, jetstream.ObjectMeta{Name: to}))
}

func (s *stores) copied() (store jetstream.ObjectStore) {
	s.t.Helper()
	natstest.Retry(s.t, "opening the copy", func(ctx context.Context) (err error) {
		store, err = s.target.JS.ObjectStore(ctx, s.name)
		return err
	})
	return store
}

// expect waits until the copy has exactly these versions of objects, and extra more messages than the source.
func (s *stores) expect(want map[string]int, extra int) {
	s.t.Helper()
	store := s.copied()
	natstest.Retry(s.t, "comparing the stores", func(ctx context.Context) error {
		if have, want := s.target.Count("OBJ_"+s.name), s.source.Count("OBJ_A")+extra; have != want {
			return fmt.Errorf("the copy has %d messages, want %d", have, want)
		}
		list, err := store.List(ctx)
		if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
			return err
		}
		have := map[string]int{}
		for _, info := range list {
			body, err := store.GetBytes(ctx, info.Name)
			if err != nil || info.Bucket != s.name {
				return fmt.Errorf("object %s of bucket %s: %w", info.Name, info.Bucket, err)
			}
			have[info.Name] = natstest.Number(body)
		}
		if !maps.Equal(have, want) {
			return fmt.Errorf("the copy has %v, want %v", have, want)
		}
		return nil
	})
}

func TestObjectsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name    string
		stopped bool
	}{{"A", false}, {"B", false}, {"B", true}} {
		t.Run(fmt.Sprintf("as %s, stopped %v", c.name, c.stopped), func(t *testing.T) {
			s := newStores(t, c.name, 0)
			want := map[string]int{}
			for i, name := range []string{"renamed first", "kept", "overwritten", "deleted", "renamed and overwritten", "renamed and reused"} {
				s.put(name, i+1, 300<<10)
				want[name] = i + 1
			}
			sr := s.replicate()
			s.expect(want, 0)
			if c.stopped {
				sr.Kill()
			}
			s.rename("renamed first", "one")
			s.put("overwritten", 10, 200<<10)
			natstest.Must(t, s.from.Delete(t.Context(), "deleted"))
			s.rename("renamed and overwritten", "two")
			s.put("two", 11, 100)
			s.rename("renamed and reused", "three")
			s.put("renamed and reused", 12, 100)
			s.rename("three", "three")
			if c.stopped {
				s.replicate()
			}
			s.expect(map[string]int{"one": 1, "kept": 2, "overwritten": 10, "two": 11, "three": 6, "renamed and reused": 12}, 0)
		})
	}
}

func TestARenamedStoreIsAStoreOfItsOwn(t *testing.T) {
	s := newStores(t, "B", 0)
	_, err := s.from.AddLink(t.Context(), "link", s.put("image", 1, 1000))
	natstest.Must(t, err)
	s.replicate()
	s.expect(map[string]int{"image": 1, "link": 1}, 0)

	// A client writes the deletion to the bucket that the metadata names.
	natstest.Must(t, s.copied().Delete(t.Context(), "image"))
	if _, err := s.copied().GetInfo(t.Context(), "image"); !errors.Is(err, jetstream.ErrObjectNotFound) {
		t.Errorf("after deleting the copy's object: %v", err)
	}
}

func TestAnAbandonedUploadLeavesNoChunks(t *testing.T) {
	s := newStores(t, "B", 0)
	s.put("kept", 1, 100)
	s.replicate()
	content, upload := io.Pipe()
	failed := make(chan error, 1)
	go func() {
		_, err := s.from.Put(t.Context(), jetstream.ObjectMeta{Name: "abandoned"}, content)
		failed <- err
	}()
	_, err := upload.Write(make([]byte, 256<<10))
	natstest.Must(t, err)
	s.target.WaitFor("OBJ_B", 4)

	// A sweep in mid-upload leaves it alone.
	s.put("kept", 2, 100)
	s.expect(map[string]int{"kept": 2}, 0)
	upload.CloseWithError(errors.New("the disk failed"))
	if <-failed == nil {
		t.Fatal("the upload succeeded")
	}
	s.expect(map[string]int{"kept": 2}, 0)
}

func TestChunksOfACutShortOverwriteArePurgedAtTheNextStart(t *testing.T) {
	s := newStores(t, "A", 0)
	s.put("image", 1, 300<<10)
	sr := s.replicate()
	s.expect(map[string]int{"image": 1}, 0)

	// The link carries the copies, and is cut before any purge can cross it.
	sr.Kill()
	link := s.target.Link(200 * time.Millisecond)
	s.targetURL = link.URL()
	s.put("image", 2, 100)
	sr = s.replicate()
	natstest.Eventually(t, natstest.Patience, "the new metadata", func() bool {
		info, err := s.copied().GetInfo(t.Context(), "image")
		return err == nil && info.Size == 100
	})
	sr.Kill()
	link.Refuse()

	s.targetURL = s.target.URL()
	s.replicate()
	s.expect(map[string]int{"image": 2}, 0)
}

func TestAnEmptiedOrRecreatedSourceTakesNoObjectWithIt(t *testing.T) {
	s := newStores(t, "B", 0)
	s.put("first", 1, 100)
	s.replicate()
	s.expect(map[string]int{"first": 1}, 0)
	stream, err := s.source.JS.Stream(t.Context(), "OBJ_A")
	natstest.Must(t, err)
	natstest.Must(t, stream.Purge(t.Context()))

	// Each overwrite shows that a sweep has been made.
	for version := 2; version <= 3; version++ {
		s.put("second", version, 100)
		s.expect(map[string]int{"first": 1, "second": version}, 2)
	}
	s.source.DeleteStream("OBJ_A")
	s.create(0)
	s.put("second", 4, 100)
	s.expect(map[string]int{"first": 1, "second": 4}, 2)
}

func TestAnotherWritersObjectsAreLeftAlone(t *testing.T) {
	s := newStores(t, "B", 0)
	s.put("ours", 1, 100)
	s.replicate()
	s.expect(map[string]int{"ours": 1}, 0)
	_, err := s.copied().PutBytes(t.Context(), "theirs", natstest.Payload(7, 100))
	natstest.Must(t, err)
	s.target.Publish("$O.B.C.uploading", nil, []byte("the first chunk"))

	s.put("ours", 2, 100)
	s.expect(map[string]int{"ours": 2, "theirs": 7}, 3)
}

func TestAFullStoreMakesRoomForTheNextObject(t *testing.T) {
	s := newStores(t, "B", 1<<20)
	s.put("first", 1, 700<<10)
	sr := s.replicate()
	s.expect(map[string]int{"first": 1}, 0)
	sr.Stop()
	natstest.Must(t, s.from.Delete(t.Context(), "first"))
	s.put("second", 2, 700<<10)
	s.replicate()
	s.expect(map[string]int{"second": 2}, 0)
}

func TestChunksWithNoRoomForAMarkArePurgedToo(t *testing.T) {
	s := newStores(t, "B", 0)
	s.replicate()
	for version := 1; version <= 2; version++ {
		meta := jetstream.ObjectMeta{Name: "image", Opts: &jetstream.ObjectMetaOptions{ChunkSize: 1 << 20}}
		_, err := s.from.Put(t.Context(), meta, bytes.NewReader(natstest.Payload(version, 2<<20)))
		natstest.Must(t, err)
		s.expect(map[string]int{"image": version}, 0)
	}
}

func TestSweepingTakesRequestsInProportionToTheObjects(t *testing.T) {
	const objects = 150
	s := newStores(t, "B", 0)
	putAll := func(version int) map[string]int {
		want := map[string]int{}
		for i := range objects {
			want[s.put(fmt.Sprint("object ", i), version, 20).Name] = version
		}
		return want
	}
	want := putAll(1)
	sr := s.replicate()
	s.target.WaitFor("OBJ_B", 2*len(want))
	sr.Stop()
	putAll(2)

	requests, err := s.target.Conn.SubscribeSync("$JS.API.STREAM.*.OBJ_B")
	natstest.Must(t, err)
	s.replicate()
	natstest.Eventually(t, natstest.Patience, "the old chunks to go", func() bool {
		state := s.target.Info("OBJ_B").State
		return state.LastSeq == 4*objects && state.Msgs == 2*objects
	})
	purges, listings := 0, 0
	for left, _, _ := requests.Pending(); left > 0; left-- {
		m, err := requests.NextMsg(natstest.Patience)
		natstest.Must(t, err)
		purges += strings.Count(m.Subject, "PURGE")
		listings += bytes.Count(m.Data, []byte("subjects_filter"))
	}
	if purges != objects || listings > 10 {
		t.Errorf("%d purges and %d listings for %d objects", purges, listings, objects)
	}
}

func TestAReplicatedStoreFollowsRandomChangesThroughKills(t *testing.T) {
	t.Parallel()
	s := &stores{pair: pairOf(t, natstest.Server(t), natstest.Cluster(t, 3)), name: "B"}
	s.create(0)
	config := strings.Replace(s.config(), "target_stream:", "target_replicas: 3\n    target_stream:", 1)
	want := map[string]int{s.put("oldest", 1, 100).Name: 1}
	random := rand.New(rand.NewPCG(1, 2))
	sr := replicate(t, config)
	s.expect(want, 0)
	for step := 2; step <= 150; step++ {
		name, other := fmt.Sprint(random.IntN(8)), fmt.Sprint(random.IntN(8))
		switch choice := random.IntN(3); {
		case want[name] == 0 || choice == 0:
			s.put(name, step, 20+random.IntN(300<<10))
			want[name] = step
		case want[other] == 0 && choice == 1:
			s.rename(name, other)
			want[other] = want[name]
			delete(want, name)
		default:
			natstest.Must(t, s.from.Delete(t.Context(), name))
			delete(want, name)
		}
		if step%30 == 0 {
			s.expect(want, 0)
		} else if step%20 == 0 {
			sr.Kill()
			sr = replicate(t, config)
		}
	}
	exits(t, 0, byFile(t, "verify", config))
}

func TestARenameAloneWhileStoppedLeavesNoGhost(t *testing.T) {
	s := newStores(t, "B", 0)
	s.put("old", 1, 100)
	sr := s.replicate()
	s.expect(map[string]int{"old": 1}, 0)
	sr.Stop()
	s.rename("old", "new")
	s.replicate()
	s.expect(map[string]int{"new": 1}, 0)
}
