package election

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

// anyFleet draws members that each hold some of the keys they want.
func anyFleet(t *rapid.T, alike bool) []*member {
	members := make([]*member, rapid.IntRange(1, 6).Draw(t, "members"))
	for i := range members {
		members[i] = &member{id: fmt.Sprint(i), wants: map[digest]bool{}}
	}
	for key := range digest(rapid.IntRange(0, 60).Draw(t, "keys")) {
		holder := rapid.SampledFrom(members).Draw(t, "holder")
		holder.keys, holder.load = append(holder.keys, key), holder.load+1
		for _, m := range members {
			m.wants[key] = alike || m == holder || rapid.Bool().Draw(t, "wants")
		}
	}
	return members
}

// carryOut does what the processes do with a plan, and returns how many keys moved.
func carryOut(t *rapid.T, members []*member) int {
	holders, loads := map[digest]*member{}, map[*member]int{}
	for _, m := range members {
		loads[m] = m.load
		for _, key := range m.keys {
			holders[key] = m
		}
	}
	moves := rebalance(members)
	for _, m := range moves {
		if holders[m.key] != m.from || !m.to.wants[m.key] || loads[m.from]-loads[m.to] < 2 {
			t.Fatalf("key %d moves from %s with %d to %s with %d", m.key, m.from.id, loads[m.from], m.to.id, loads[m.to])
		}
		holders[m.key] = m.to
		loads[m.from]--
		loads[m.to]++
	}
	for _, m := range members {
		m.keys = nil
	}
	for key := range digest(len(holders)) {
		holders[key].keys = append(holders[key].keys, key)
	}
	return len(moves)
}

func TestOnePlanEvensOutAlikeMembersWithTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := anyFleet(t, true)
		before := map[*member]int{}
		for _, m := range members {
			before[m] = m.load
		}
		moved, shed := carryOut(t, members), 0
		for _, a := range members {
			shed += max(before[a]-a.load, 0)
			for _, b := range members {
				if a.load-b.load > 1 {
					t.Fatalf("loads of %d and %d", a.load, b.load)
				}
			}
		}
		if moved != shed {
			t.Fatalf("%d moves where %d would do", moved, shed)
		}
	})
}

func TestPlansComeToRestWhenMembersDiffer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := anyFleet(t, false)
		for plans := 0; carryOut(t, members) > 0; plans++ {
			if plans > 20 {
				t.Fatal("keys keep moving")
			}
		}
		for _, from := range members {
			for _, key := range from.keys {
				if to := assign(members, key); from.load-to.load > 1 {
					t.Fatalf("%s with %d keeps key %d from %s with %d", from.id, from.load, key, to.id, to.load)
				}
			}
		}
	})
}
