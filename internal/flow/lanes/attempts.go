package lanes

import (
	"fmt"
	"slices"
	"sync"
)

// outageAfter is how many messages must fail, with none stored behind them, to show an outage.
// Fewer may be bad ones that happen to come last.
const outageAfter = 3

// attempts refuses a message that keeps failing while the target works, as retry.attempts asks.
//
// A message's first failure counts. Its later ones count once the target has stored
// something that was sent with it or after it, and not during an outage.
type attempts struct {
	limit int

	mu sync.Mutex
	// worked is the number of the newest request that stored something.
	worked uint64
	// newestFailures holds, in rising order, the highest [Item.firstFailure] numbers.
	newestFailures [outageAfter]uint64
}

// judge takes the answers to the request with that number, and turns each last failure into a refusal.
func (a *attempts) judge(request uint64, items []*Item) {
	if a.limit == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if slices.ContainsFunc(items, func(item *Item) bool { return item.verdict == stored }) {
		a.worked = max(a.worked, request)
	}
	for _, item := range items {
		if item.verdict == failed {
			a.count(request, item)
		}
	}
}

func (a *attempts) count(request uint64, item *Item) {
	if item.failures == 0 {
		item.failures, item.firstFailure = 1, request
		a.newestFailures[0] = max(a.newestFailures[0], request)
		slices.Sort(a.newestFailures[:])
		return
	}
	othersWereStored := a.worked >= item.firstFailure
	outage := a.newestFailures[0] > a.worked
	if !othersWereStored || outage {
		return
	}
	item.failures++
	if item.failures >= a.limit {
		item.Refuse(fmt.Errorf("it failed %d times while other messages were stored: %w", item.failures, item.cause))
	}
}
