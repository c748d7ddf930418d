package lanes

import (
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
)

// Item is a message on its way. A [Sender] answers it with one of Store,
// Refuse, Fail, Retry and Pause, or with none if it did not try it.
type Item struct {
	*connector.Message
	// Lane is the message's key, by which it is ordered.
	Lane string
	// Op is what to do at the target. It is the message's, except that a
	// deletion which names no document is put there as an event.
	Op connector.Op
	// Event says that the message replaces no other, and so has an id of its own.
	Event bool
	// Shares lets the item go in one batch with others of its key that have it
	// too. That is safe only if it does no harm to store one after a later one,
	// or if the sender leaves those behind a failure unanswered.
	Shares bool
	// Stamp is for the connector, to carry what it works out in [Config.Prepare].
	Stamp uint64
	// NextPut is set for a deletion that is tried again. It is the first Put that waits behind it, if only deletions lie between.
	NextPut *Item
	// Untimed is for a sender to set if the time that it took says nothing of the target's load.
	Untimed bool

	verdict verdict
	// unfit items are refused without being sent.
	unfit bool
	// done is set once the item is stored or set aside.
	done  bool
	cause error
	wait  time.Duration
	// failures counts the tries against retry.attempts, and firstFailure is the number of the first one's request.
	failures     int
	firstFailure uint64

	arrival uint64
	next    *Item
	// parent is the key that after_field names.
	parent string
	// blocked is set until the earlier items of parent are done.
	blocked bool
	// children are the items that wait for this one.
	children []*Item
}

type verdict uint8

const (
	untried verdict = iota
	stored
	refused
	failed
	retried
	paused
)

// routed reports whether a mapping function gave the item its id.
func (i *Item) routed() bool { return i.Route != nil && i.Route.ID != "" }

// Clone returns an item that makes the same request, and may be kept after this one is answered.
func (i *Item) Clone() *Item {
	m := *i.Message
	m.Data = slices.Clone(m.Data)
	return &Item{Message: &m, Lane: i.Lane, Op: i.Op, Event: i.Event}
}

func (i *Item) findNextPut() *Item {
	for next := i.next; next != nil && !next.unfit && !next.blocked; next = next.next {
		if next.Op != connector.Delete {
			return next
		}
	}
	return nil
}

// Reopen takes back the answer, for a sender that is about to try the item again.
func (i *Item) Reopen() { i.verdict = untried }

// Store says that the target holds the item durably.
func (i *Item) Store() { i.verdict = stored }

// Refuse says that the target will never accept the item as it is.
func (i *Item) Refuse(cause error) { i.verdict, i.cause, i.wait = refused, cause, 0 }

// Fail is [Item.Retry] for a fault that may be the item's own, and so counts against retry.attempts.
func (i *Item) Fail(cause error, wait time.Duration) {
	i.verdict, i.cause, i.wait = failed, cause, wait
}

// Retry makes the item's key wait, for at least wait, while the others go on.
func (i *Item) Retry(cause error, wait time.Duration) {
	i.verdict, i.cause, i.wait = retried, cause, wait
}

// Pause makes every key wait, for a fault that no other would escape. After at
// least wait, one batch tries whether it has passed.
func (i *Item) Pause(cause error, wait time.Duration) {
	i.verdict, i.cause, i.wait = paused, cause, wait
}
