package lanes

import (
	"math"

	"github.com/streamreplicator/sr/connector"
)

// lane holds the unfinished items of one key, oldest first.
type lane struct {
	key        string
	head, tail *Item
	// arrival is the head's while the lane is ready; a copy here keeps the heap in cache.
	arrival  uint64
	failures int
	// parked is set while nothing but its blocked head keeps the lane from being ready.
	parked bool
}

// batch is what one worker has in hand: a run of items from the head of each of its lanes.
type batch struct {
	items []*Item
	lanes []*lane
	bytes int
	// number rises with each batch that a writer takes.
	number uint64
}

// queue decides what may be sent next. It knows no clock and no goroutine.
//
// A lane is in one place at a time: ready, due, parked, in a batch, or with
// the caller until its retry time. An item waits only for items that arrived
// before it, so the oldest never waits and the queue cannot deadlock.
type queue struct {
	maxItems, maxBytes int
	// sequential puts every key in one lane.
	sequential bool

	lanes map[string]*lane
	// ready gives the oldest first, which keeps the confirmed prefix moving.
	ready oldestFirst
	// due holds lanes whose retry time has come. They get every other turn, so
	// that neither they nor the healthy keys starve.
	due     []*lane
	dueTurn bool

	// unfinished counts the items in the lanes, and barred says that the newest is a barrier.
	// held are the items that a barrier keeps out of the lanes, oldest first.
	unfinished int
	barred     bool
	held       []*Item

	arrivals uint64
	// newest is the latest arrival that was ever taken; nothing past horizon is.
	newest, horizon uint64
	// inBatch holds the keys of the batch that a sequential queue is filling, and whether their items share.
	inBatch map[string]bool
}

func newQueue(maxItems, maxBytes int, sequential bool) *queue {
	return &queue{
		maxItems: maxItems, maxBytes: maxBytes, sequential: sequential,
		lanes: map[string]*lane{}, inBatch: map[string]bool{}, horizon: math.MaxUint64,
	}
}

// add takes the next item of the source.
func (q *queue) add(item *Item) {
	if len(q.held) == 0 && q.admits(item) {
		q.enter(item)
	} else {
		q.held = append(q.held, item)
	}
}

// admits keeps a barrier alone in the lanes.
func (q *queue) admits(item *Item) bool { return q.unfinished == 0 || !q.barred && !item.Barrier }

func (q *queue) enterHeld() {
	for len(q.held) > 0 && q.admits(q.held[0]) {
		q.enter(q.held[0])
		q.held[0], q.held = nil, q.held[1:]
	}
}

// enter puts item at the end of its key's lane.
func (q *queue) enter(item *Item) {
	q.unfinished, q.barred = q.unfinished+1, item.Barrier
	q.arrivals++
	item.arrival = q.arrivals
	key := item.Lane
	if q.sequential {
		key = ""
	} else if key == "" {
		// Having no key, it holds up nothing else.
		q.schedule(&lane{head: item, tail: item})
		return
	} else if item.parent != "" && item.parent != key {
		q.follow(item)
	}

	if l := q.lanes[key]; l != nil {
		l.tail.next, l.tail = item, item
		return
	}
	l := &lane{key: key, head: item, tail: item}
	q.lanes[key] = l
	q.schedule(l)
}

// follow makes item wait for what its parent's lane now holds.
func (q *queue) follow(item *Item) {
	if parent := q.lanes[item.parent]; parent != nil {
		item.blocked = true
		parent.tail.children = append(parent.tail.children, item)
	}
}

func (q *queue) schedule(l *lane) {
	l.parked = l.head.blocked
	if !l.parked {
		l.arrival = l.head.arrival
		q.ready.push(l)
	}
}

// retry takes back a lane whose wait is over.
func (q *queue) retry(l *lane) { q.due = append(q.due, l) }

// finish limits the queue to the gaps below what it has handed out, so that
// what is confirmed in the end is a prefix, and a restart repeats nothing.
func (q *queue) finish() { q.horizon = q.newest }

func (q *queue) hasReady() bool {
	oldest := q.ready.peek()
	return oldest != nil && oldest.arrival <= q.horizon
}

// hasWork reports whether take would take anything.
func (q *queue) hasWork() bool { return len(q.due) > 0 || q.hasReady() }

// take fills b, which is empty.
func (q *queue) take(b *batch) {
	q.dueTurn = !q.dueTurn
	clear(q.inBatch)
	for q.hasWork() {
		if len(q.due) > 0 && (q.dueTurn || !q.hasReady()) {
			if !q.fits(b, q.due[0].head) {
				return
			}
			q.takeRun(b, q.due[0])
			q.due[0], q.due = nil, q.due[1:]
			continue
		}
		if !q.fits(b, q.ready.peek().head) {
			return
		}
		q.takeRun(b, q.ready.pop())
	}
}

// fits always admits a first item, however large.
func (q *queue) fits(b *batch, item *Item) bool {
	return len(b.items) == 0 || len(b.items) < q.maxItems && b.bytes+weight(item.Message) <= q.maxBytes
}

// weight is about what a message adds to a request.
func weight(m *connector.Message) int { return len(m.Data) + len(m.Subject) + len(m.Key) }

func (q *queue) takeRun(b *batch, l *lane) {
	b.lanes = append(b.lanes, l)
	if l.failures > 0 && l.head.Op == connector.Delete {
		l.head.NextPut = l.head.findNextPut()
	}
	for item := l.head; item != nil; item = item.next {
		if item.done {
			continue
		}
		if item != l.head && !q.joins(b, l, item) {
			return
		}
		b.items = append(b.items, item)
		b.bytes += weight(item.Message)
		q.newest = max(q.newest, item.arrival)
		if item.unfit {
			return
		}
		if q.sequential {
			q.inBatch[item.Lane] = item.Shares
		}
	}
}

// joins reports whether item may go behind the earlier items of its lane, in their batch.
func (q *queue) joins(b *batch, l *lane, item *Item) bool {
	if item.unfit || item.blocked || item.arrival > q.horizon || !q.fits(b, item) {
		return false
	}
	if !q.sequential {
		return item.Shares && l.head.Shares
	}
	if _, present := q.inBatch[item.parent]; present && item.parent != item.Lane {
		return false
	}
	shares, present := q.inBatch[item.Lane]
	return !present || shares && item.Shares
}

// settle takes back a lane from a batch, and drops the items that are done.
// If its head has failed it returns true, and the caller hands the lane to
// retry when its time has come.
func (q *queue) settle(l *lane) (failed bool) {
	first := l.head
	for l.head != nil && l.head.done {
		item := l.head
		for _, child := range item.children {
			q.unblock(child)
		}
		l.head = item.next
		q.unfinished--
		// Items are allocated together, and must not keep each other's messages alive.
		*item = Item{}
	}
	if l.head != first {
		l.failures = 0
	}

	switch {
	case l.head == nil:
		delete(q.lanes, l.key) // a lane without a key is there only if it is the one lane
		q.enterHeld()
	case l.head.verdict == paused, l.head.verdict == untried && l.head != first:
		q.schedule(l)
	default:
		l.failures++
		return true
	}
	return false
}

func (q *queue) unblock(item *Item) {
	item.blocked = false
	if l := q.lanes[item.Lane]; l.parked && l.head == item {
		q.schedule(l)
	}
}
