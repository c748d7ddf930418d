package idtrack

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func smallRules() Rules { return Rules{Warn: 10, Forget: 30, MaxSenders: 6, MaxEvents: 1 << 20} }

func sorted(s State) []Entry {
	return slices.SortedFunc(s.Entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
}

// stories gives each sender's events in their order.
func stories(events []Event) string {
	events = slices.Clone(events)
	slices.SortStableFunc(events, func(a, b Event) int { return cmp.Compare(a.Name, b.Name) })
	var text []string
	for _, e := range events {
		text = append(text, fmt.Sprintf("%s %v@%d/%d", e.Name, e.Kind, e.At, e.Seen))
	}
	return strings.Join(text, ", ")
}

// model is the table written as plainly as can be: it looks at every sender at every step.
type model struct {
	Rules
	senders map[string]Entry
	events  []Event
}

func (m *model) advance(now Time) {
	for name, e := range m.senders {
		if at := e.Seen + Time(m.Warn); at <= now && !e.Advised {
			e.Advised = true
			m.senders[name] = e
			m.events = append(m.events, Event{Name: name, Kind: Timeout, At: at, Seen: e.Seen})
		}
		if at := e.Seen + Time(m.Forget); at <= now {
			delete(m.senders, name)
			m.events = append(m.events, Event{Name: name, Kind: Expire, At: at, Seen: e.Seen})
		}
	}
}

func (m *model) observe(s Sighting) {
	m.advance(s.At)
	e, known := m.senders[s.Name]
	switch {
	case s.Name == "" || !known && len(m.senders) >= m.MaxSenders:
		return
	case !known:
		m.events = append(m.events, Event{Name: s.Name, Kind: New, At: s.At, Seen: s.At})
	case e.Advised:
		m.events = append(m.events, Event{Name: s.Name, Kind: Recover, At: s.At, Seen: e.Seen})
	}
	if s.Copied {
		e.Copied = s.At
	}
	m.senders[s.Name] = Entry{Name: s.Name, Seen: s.At, Copied: e.Copied, Size: s.Size}
}

func drawName(t *rapid.T) string {
	return rapid.SampledFrom([]string{"", "a", "b", "c", "d", "e", "f", "g", "h"}).Draw(t, "name")
}

func drawHistory(t *rapid.T) []Sighting {
	history := make([]Sighting, rapid.IntRange(1, 120).Draw(t, "messages"))
	now := Time(1)
	for i := range history {
		now += Time(rapid.SampledFrom([]int{1, 1, 1, 2, 3, 9, 35}).Draw(t, "gap"))
		history[i] = Sighting{Name: drawName(t), At: now, Seq: uint64(i + 1), Size: rapid.Uint32Range(0, 3).Draw(t, "size"), Copied: rapid.Bool().Draw(t, "copied")}
	}
	return history
}

func requireSame(t rapid.TB, got, want State) {
	t.Helper()
	if !slices.Equal(sorted(got), sorted(want)) || got.Mark != want.Mark {
		t.Fatalf("table is %+v %v, want %+v %v", got.Mark, sorted(got), want.Mark, sorted(want))
	}
	if stories(got.Events) != stories(want.Events) {
		t.Fatalf("events are\n%s, want\n%s", stories(got.Events), stories(want.Events))
	}
}

func TestTableAgreesWithAPlainModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := smallRules()
		rules.Warn = rapid.SampledFrom([]time.Duration{1, 10, 30}).Draw(t, "warn")
		table, plain := NewTable(rules), &model{Rules: rules, senders: map[string]Entry{}}
		var snapshots, wanted []State
		for _, s := range drawHistory(t) {
			if rapid.Bool().Draw(t, "quiet before") {
				table.Advance(s.At - 1)
			}
			table.Observe(s)
			plain.observe(s)
			snapshots = append(snapshots, table.Snapshot())
			wanted = append(wanted, State{Mark: Mark{Through: s.At, Seq: s.Seq}, Entries: maps.Values(maps.Clone(plain.senders)), Events: slices.Clone(plain.events)})
		}
		// Checked only now, to show that later changes do not reach a snapshot.
		for i := range snapshots {
			requireSame(t, snapshots[i], wanted[i])
		}
	})
}

func TestReplayFromAnyCopyEndsTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		history := drawHistory(t)
		saved := rapid.IntRange(0, len(history)).Draw(t, "saved")
		rules := smallRules()
		rules.MaxSenders = 100
		live, successor := NewTable(rules), NewTable(rules)
		live.Observe(history[:saved]...)
		successor.Adopt(live.Snapshot())
		live.Observe(history[saved:]...)
		successor.Observe(history[rapid.IntRange(0, saved).Draw(t, "replayed from"):]...)
		requireSame(t, successor.Snapshot(), live.Snapshot())
	})
}

func TestChangesKeepAFollowerEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		leader, follower := NewTable(smallRules()), NewTable(smallRules())
		for _, s := range drawHistory(t) {
			leader.Observe(s)
			switch rapid.IntRange(0, 12).Draw(t, "then") {
			case 0, 1:
				if events := leader.Undelivered(3); len(events) > 0 {
					leader.Delivered(events[len(events)-1].Number)
				}
			case 2, 3, 4:
				follower.merge(leader.changes(), false)
				requireSame(t, follower.Snapshot(), leader.Snapshot())
			case 5:
				follower = NewTable(smallRules())
				follower.Adopt(leader.Snapshot())
			case 6:
				follower.merge(leader.changes(), false)
				leader, follower = follower, leader
			}
		}
	})
}

func TestMergingGivesTheSameInAnyOrder(t *testing.T) {
	entry := rapid.Custom(func(t *rapid.T) Entry {
		times := rapid.SampledFrom([]Time{5, 20, 21, 40})
		return Entry{Name: drawName(t), Seen: times.Draw(t, "seen"), Copied: times.Draw(t, "copied"), Size: rapid.Uint32Range(0, 1).Draw(t, "size"), Advised: rapid.Bool().Draw(t, "advised")}
	})
	state := rapid.Custom(func(t *rapid.T) State {
		return State{Mark: Mark{Through: Time(rapid.IntRange(0, 55).Draw(t, "through"))}, Entries: slices.Values(rapid.SliceOf(entry).Draw(t, "entries"))}
	})
	rapid.Check(t, func(t *rapid.T) {
		rules := smallRules()
		rules.MaxSenders = 100
		states := rapid.SliceOfN(state, 1, 5).Draw(t, "states")

		plain, mark := &model{Rules: rules, senders: map[string]Entry{}}, Mark{}
		rank := func(e Entry) string { return fmt.Sprintf("%02d %02d %d %t", e.Seen, e.Copied, e.Size, e.Advised) }
		for _, s := range states {
			mark.Through = max(mark.Through, s.Through)
			for e := range s.Entries {
				if e.Name != "" && rank(e) > rank(plain.senders[e.Name]) {
					plain.senders[e.Name] = e
				}
			}
		}
		plain.advance(mark.Through)

		table := NewTable(rules)
		for _, s := range rapid.Permutation(append(states, states[0])).Draw(t, "order") {
			table.Adopt(s)
		}
		requireSame(t, table.Snapshot(), State{Mark: mark, Entries: maps.Values(plain.senders)})
	})
}

func TestResetReplaysWithoutEventsAndKeepsSendersThatTheSourceLost(t *testing.T) {
	table := NewTable(smallRules())
	kept := Sighting{Name: "kept", At: 105, Copied: true}
	table.Observe(Sighting{Name: "lost", At: 100, Copied: true}, kept)
	table.Advance(106)
	table.Delivered(2)

	table.Reset(1000)
	if _, standing := table.Lookup(kept, 0); standing != Unknown {
		t.Fatalf("after a reset a sender stands as %d", standing)
	}
	table.Observe(kept)
	table.Advance(110)
	requireSame(t, table.Snapshot(), State{
		Mark:    Mark{Through: 110, Epoch: 1000, Muted: 106},
		Entries: slices.Values([]Entry{{Name: "kept", Seen: 105, Copied: 105}, {Name: "lost", Seen: 100, Advised: true}}),
		Events:  []Event{{Name: "lost", Kind: Timeout, At: 110, Seen: 100}},
	})
}

func TestSilenceIsNotJudgedAcrossLostMessages(t *testing.T) {
	const minute = Time(time.Minute)
	rules := Rules{Warn: 10 * time.Minute, Forget: 30 * time.Minute, MaxSenders: 6, MaxEvents: 100}
	table := NewTable(rules)
	table.Observe(Sighting{Name: "a", At: minute}, Sighting{Name: "b", At: minute}, Sighting{Name: "dead", At: minute})
	table.Delivered(3)
	table.Observe(Sighting{Name: "a", At: 60 * minute, AfterGap: true})

	successor := NewTable(rules)
	successor.Adopt(table.Snapshot())
	for _, table := range []*Table{table, successor} {
		table.Observe(Sighting{Name: "b", At: 64 * minute}, Sighting{Name: "a", At: 65 * minute})
		if events := table.Undelivered(10); len(events) > 0 {
			t.Errorf("before all have had time to report: %s", stories(events))
		}
		table.Advance(70 * minute)
		want := []Event{{Name: "dead", Kind: Timeout, At: 11 * minute, Seen: minute}, {Name: "dead", Kind: Expire, At: 31 * minute, Seen: minute}}
		if got := stories(table.Undelivered(10)); got != stories(want) {
			t.Errorf("afterwards: %s", got)
		}
	}
}

func TestAResetReachesAFollower(t *testing.T) {
	leader, follower := NewTable(smallRules()), NewTable(smallRules())
	leader.Observe(Sighting{Name: "a", At: 100, Copied: true}, Sighting{Name: "b", At: 105, Copied: true})
	follower.merge(leader.changes(), false)
	leader.Reset(1000)
	leader.Observe(Sighting{Name: "a", At: 100, Copied: true})
	follower.merge(leader.changes(), false)
	requireSame(t, follower.Snapshot(), leader.Snapshot())
}

func TestPastTheBoundEachSenderKeepsItsLatestEvent(t *testing.T) {
	rules := smallRules()
	rules.MaxEvents = 5
	table := NewTable(rules)
	table.Observe(Sighting{Name: "a", At: 1}, Sighting{Name: "b", At: 2}, Sighting{Name: "a", At: 15})
	if stats := table.Stats(); stats.Undelivered != 5 || stats.Merged != 0 {
		t.Fatalf("at the bound: %+v", stats)
	}
	table.Advance(25)
	if got := stories(table.Undelivered(10)); got != "a timeout@25/15, b timeout@12/2" || table.Stats().Merged != 4 {
		t.Fatalf("kept %s and merged %d", got, table.Stats().Merged)
	}
}

func TestWaitingEventsStayBoundedWhenSendersComeAndGo(t *testing.T) {
	rules := smallRules()
	rules.MaxEvents = 50
	table := NewTable(rules)
	for i := range 1000 {
		table.Observe(Sighting{Name: fmt.Sprint(i), At: Time(1 + 100*i)})
	}
	if stats := table.Stats(); stats.Undelivered > 100 || int(stats.Merged)+stats.Undelivered != 3*1000-2 {
		t.Fatalf("%+v", stats)
	}
}

func TestLongNamesCannotTakeUnboundedMemory(t *testing.T) {
	table := NewTable(Rules{Warn: time.Hour, Forget: time.Hour, MaxSenders: 5000})
	text := strings.Repeat("x", MaxName+2000)
	for i := range 2000 {
		table.Observe(Sighting{Name: text[:MaxName-i], At: 1})
	}
	if _, standing := table.Lookup(Sighting{Name: text[:MaxName-2000], At: 1}, 0); standing != NoRoom || table.Stats().Senders > 1100 {
		t.Fatalf("standing %d with %d senders", standing, table.Stats().Senders)
	}
}
