// Package idtrack keeps the table of a flow's senders, its file and its gossip.
//
// The [Table] has no clock: it is told the source's time of each message, so
// the same messages always give the same table and the same events, live or
// replayed. Every copy of it, in a [File] or on a peer, is taken at one instant
// and includes the events not yet delivered, so whoever takes over from a copy
// and reads on from its [Mark] loses none. Merging is order-independent.
package idtrack

import (
	"cmp"
	"time"
)

// MaxName is the longest name that a sender can have, in bytes.
const MaxName = 64 << 10

// Time is a source's time in Unix nanoseconds. Zero is never.
type Time int64

// latest leaves room to add any sensible duration. It is in the year 2116.
const latest Time = 1 << 62

// At converts t. What is before 1970 is never.
func At(t time.Time) Time {
	switch {
	case t.Unix() < 0:
		return 0
	case t.Unix() >= int64(latest)/1e9:
		return latest
	}
	return Time(t.UnixNano())
}

// Time converts t to UTC, and never to the zero time.
func (t Time) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// Add returns t+d, without overflow.
func (t Time) Add(d time.Duration) Time { return t + Time(min(d, time.Duration(latest-1))) }

// Entry is what is known of one sender.
type Entry struct {
	Name string
	// Seen and Size are of its last message, Copied of the last that the target confirmed; 0 if it is owed a copy.
	Seen, Copied Time
	Size         uint32
	// Advised says that its present silence has had its [Timeout].
	Advised bool
}

// After returns the entry as it is once s has happened. Seen never goes back.
func (e Entry) After(s Sighting) Entry {
	if s.Copied {
		e.Copied = max(e.Copied, s.At)
	} else if s.Refused && s.At >= e.Copied {
		e.Copied = 0
	}
	if s.At >= e.Seen {
		e.Advised = e.Advised && s.At == e.Seen
		e.Name, e.Seen, e.Size = s.Name, s.At, s.Size
	}
	return e
}

// supersedes is a total order on a sender's entries, which is what makes merging commute.
func (e Entry) supersedes(other Entry) bool {
	order := cmp.Or(cmp.Compare(e.Seen, other.Seen), cmp.Compare(e.Copied, other.Copied), cmp.Compare(e.Size, other.Size))
	return order > 0 || order == 0 && e.Advised && !other.Advised
}

// Sighting is one confirmed message.
type Sighting struct {
	// Name is empty for a message with no tracked sender, which only tells the time.
	Name string
	At   Time
	// Seq is the message's position, in a source that numbers them.
	Seq    uint64
	Size   uint32
	Copied bool
	// Refused says that the target would not take the sample, so that the sender is owed one.
	Refused bool
	// AfterGap says that messages just before it were removed unread.
	AfterGap bool
}

// Kind is what happened to a sender.
type Kind uint8

// The kinds of event.
const (
	New     Kind = iota // its first message
	Timeout             // silent for [Rules.Warn]
	Recover             // a message after a timeout
	Expire              // silent for [Rules.Forget], and forgotten
	// Kinds is how many there are.
	Kinds
)

// String is the kind's name in advisories and metrics.
func (k Kind) String() string { return [Kinds]string{"new", "timeout", "recover", "expire"}[k] }

// Event is a change in a sender's life.
type Event struct {
	Name string `json:"value"`
	// At is when it fell due. Seen is the sender's last message before that, or its first.
	At   Time `json:"at"`
	Seen Time `json:"seen"`
	// Number rises with each event of a table.
	Number uint64 `json:"number"`
	Kind   Kind   `json:"event"`
}
