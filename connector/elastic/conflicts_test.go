package elastic_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// history is a source that has some messages, and does not change while a writer is open.
type history struct {
	held  map[uint64]*connector.Message
	end   uint64
	fault error
}

func newHistory(msgs ...*connector.Message) *history {
	h := &history{held: map[uint64]*connector.Message{}}
	for _, m := range msgs {
		h.held[m.Position.Seq], h.end = m, max(h.end, m.Position.Seq)
	}
	return h
}

func (h *history) End(context.Context) (uint64, error) { return h.end, h.fault }

func (h *history) Recall(_ context.Context, seq uint64) (*connector.Message, error) {
	return h.held[seq], nil
}

// open begins an attempt as a new process would.
func (h *history) open(t *testing.T, d ct.Destination, settings ...string) *ct.Attempt {
	return ct.OpenRecalling(t, newTarget(t, d.URL, append(settings, d.Settings...)...), ct.Bucket(), h)
}

// putAt is a change that the source stored when its clock was that many seconds past a fixed time.
func putAt(seq int, key string, seconds int) *connector.Message {
	m := ct.Put(seq, key, fmt.Sprintf(`{"n":%d,"at":%d}`, seq, seconds))
	m.Time = time.Unix(1_700_000_000+int64(seconds), 0)
	return m
}

func TestAClockThatStepsBack(t *testing.T) {
	t.Parallel()
	clockStepsBack(t, targettest.NewSearch(t, nil, nil).Destination)
}

func clockStepsBack(t *testing.T, d ct.Destination) {
	first, second, far := putAt(1001, "k", 100), putAt(1002, "k", 50), putAt(1003+5<<21, "k", 51)
	restored, recreated, newest := putAt(1001, "k", 40), putAt(1, "k", 30), putAt(2, "k", 500)
	emptied := newHistory()
	emptied.end = 2
	for _, step := range []struct {
		what       string
		source     *history
		sent, want *connector.Message
	}{
		{"the first change", newHistory(first), first, first},
		{"an update after the step", newHistory(second), second, second},
		{"a replay", newHistory(first, second), first, second},
		{"an update millions later", newHistory(second, far), far, far},
		{"a replay from millions earlier", newHistory(second, far), second, far},
		{"a restored source", newHistory(restored), restored, restored},
		{"a node from before the restore", newHistory(restored), first, restored},
		{"a recreated source", newHistory(recreated), recreated, recreated},
		{"an update once the clock has caught up", newHistory(recreated, newest), newest, newest},
		{"a stale node on a queue that was emptied", emptied, recreated, newest},
	} {
		step.source.open(t, d).Deliver(step.sent)
		if got := d.Documents()["k"]; got != string(step.want.Data) {
			t.Fatalf("after %s the document is %s, want %s", step.what, got, step.want.Data)
		}
	}
}

func TestUpdatesDoNotUseUpTheNextMessagesVersion(t *testing.T) {
	t.Parallel()
	for updates := 1; updates <= 7; updates++ {
		s := targettest.NewSearch(t, nil, nil)
		first, second := putAt(1, "k", 0), putAt(2, "k", 0)
		a := newHistory(first, second, putAt(3, "other", 0)).open(t, s.Destination)
		a.Deliver(first)
		for range updates {
			update := *first
			update.Op = connector.Update
			a.Deliver(&update)
		}
		before := len(s.Changes())
		a.Deliver(first)
		a.Deliver(second)
		if got := s.Changes()[before:]; len(got) != 1 || got[0].Body != string(second.Data) {
			t.Errorf("after %d updates, a replay and a new message made the changes %v", updates, got)
		}
	}
}

func TestAnEighthUpdateOfOneDocumentIsRefused(t *testing.T) {
	t.Parallel()
	s := targettest.NewSearch(t, nil, nil)
	updates := func(seq int, keys ...string) (parts []*connector.Message) {
		for i, key := range keys {
			m := putAt(seq, key, 0)
			m.Op, m.Part, m.Parts = connector.Update, uint16(i+1), uint16(len(keys))
			parts = append(parts, m)
		}
		return parts
	}
	a := newHistory().open(t, s.Destination)
	a.Deliver(updates(1, slices.Repeat([]string{"a", "b"}, 7)...)...)
	a.Deliver(updates(2, slices.Repeat([]string{"a", "b"}, 7)...)...)
	parts := updates(3, slices.Repeat([]string{"a"}, 8)...)
	a.Write(parts...)
	a.WaitRefusal(parts[7], "at most 7 times")
}

func TestAConflictWaitsForTheSourcesWord(t *testing.T) {
	t.Parallel()
	s, source := targettest.NewSearch(t, nil, nil), newHistory()
	source.fault = errors.New("no answer")
	a := source.open(t, s.Destination)
	a.Deliver(putAt(1, "k", 100))
	a.SetAside()
	a.Write(putAt(2, "k", 50))
	if fault := a.Fault(nil); !strings.Contains(fault.Error(), "no answer") || a.Open() != 1 {
		t.Errorf("%d are open after %v", a.Open(), fault)
	}
}

func TestNoClockLosesAnUpdateOrLetsAReplayWin(t *testing.T) {
	t.Parallel()
	s, run := targettest.NewSearch(t, nil, nil), 0
	rapid.Check(t, func(rt *rapid.T) {
		run++
		var msgs []*connector.Message
		want, now := s.Documents(), 0
		first := rapid.SampledFrom([]int{1, 1<<21 - 3}).Draw(rt, "first sequence")
		for range rapid.IntRange(1, 3).Draw(rt, "restarts") {
			from, before := rapid.IntRange(0, len(msgs)).Draw(rt, "replay from"), len(s.Changes())
			replayed := len(msgs)
			for _, step := range rapid.SliceOfN(rapid.IntRange(-3, 3), 1, 6).Draw(rt, "clock steps") {
				now += step
				m := putAt(first+len(msgs), fmt.Sprint(run, rapid.SampledFrom([]string{"a", "b"}).Draw(rt, "key")), now)
				msgs = append(msgs, m)
			}
			a := newHistory(msgs...).open(t, s.Destination, "gzip: false")
			a.Deliver(msgs[from:replayed]...)
			if stale := func(c ct.Change) bool { return want[c.ID] != c.Body }; slices.ContainsFunc(s.Changes()[before:], stale) {
				rt.Fatalf("a replay wrote %v", s.Changes()[before:])
			}
			a.Deliver(msgs[replayed:]...)
			a.Close(0)
			for _, m := range msgs {
				want[m.Key] = string(m.Data)
			}
			if got := s.Documents(); !maps.Equal(got, want) {
				rt.Fatalf("the changes were %v", s.Changes()[before:])
			}
		}
	})
}
