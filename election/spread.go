package election

import (
	"cmp"
	"slices"
)

// member is a process that keys are spread over. Every process works out the
// same plan from the same bucket, and carries out its own part.
type member struct {
	id    string
	wants map[digest]bool
	load  int      // keys held
	keys  []digest // those of them that may move
}

// move passes a key between two members.
type move struct {
	key      digest
	from, to *member
}

func lighter(a, b *member) int { return cmp.Or(cmp.Compare(a.load, b.load), cmp.Compare(a.id, b.id)) }

// assign picks the least loaded member that wants key, or nil if none does.
func assign(members []*member, key digest) *member {
	var best *member
	for _, m := range members {
		if m.wants[key] && (best == nil || lighter(m, best) < 0) {
			best = m
		}
	}
	return best
}

// rebalance moves keys until no member holds one that a member with at least
// two fewer wants. A key moves at most once in a plan.
func rebalance(members []*member) []move {
	members = slices.Clone(members)
	p := planner{searched: map[[2]*member]int{}, moved: map[digest]bool{}}
	var moves []move
	for {
		slices.SortFunc(members, lighter)
		m, ok := p.next(members)
		if !ok {
			return moves
		}
		m.from.load--
		m.to.load++
		p.moved[m.key] = true
		moves = append(moves, m)
	}
}

type planner struct {
	searched map[[2]*member]int // how many of the first's keys have been offered to the second
	moved    map[digest]bool
}

// next finds the move from the heaviest member to the lightest that can make one.
func (p planner) next(byLoad []*member) (move, bool) {
	for _, from := range slices.Backward(byLoad) {
		for _, to := range byLoad {
			if from.load-to.load < 2 {
				break
			}
			pair := [2]*member{from, to}
			for _, key := range from.keys[p.searched[pair]:] {
				p.searched[pair]++
				if to.wants[key] && !p.moved[key] {
					return move{key, from, to}, true
				}
			}
		}
	}
	return move{}, false
}
