package connector

import "time"

// Position says where in its source a message stands. Only the source that
// made it reads it: the pipeline hands it back unchanged.
type Position struct {
	// Seq is the position in a source that numbers its messages.
	Seq uint64
	// Token is the position in a source that does not.
	Token string
}

// Op is what a message does to the document under its key.
type Op uint8

const (
	// Put replaces the document, or appends an event.
	Put Op = iota
	// Delete removes the document.
	Delete
	// Update merges the body into the document, where the target can.
	Update
	// Script runs the body, a script object, on the document, where the target can.
	Script
)

// Route overrides where a keyed target puts a message. It is not in a header,
// where any publisher could set it.
type Route struct {
	// ID is the document's id, and the key for ordering.
	ID string
	// Name is the index or topic.
	Name string
	// Routing and Cluster are Elasticsearch's.
	Routing, Cluster string
}

// Header holds a message's headers. Names are case-sensitive.
type Header map[string][]string

// Get returns the first value of name, or "".
func (h Header) Get(name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Message is one unit of copying. A target must not change it.
type Message struct {
	// Subject is the source's subject until the pipeline maps it, and the target's after.
	Subject string
	Header  Header
	// RawHeader is the header block as a JetStream source stored it, and nil from any other.
	// A JetStream target copies these bytes. Where nothing else reads headers, Header is left nil.
	RawHeader []byte
	Data      []byte
	// Time is when the source stored the message, by the source's clock.
	Time     time.Time
	Position Position

	// Key is the source's own key: a subject, KV key, document id or primary key.
	Key string
	// Collection is the table or collection that the message is from, if the source has them.
	Collection string
	// ID is the same each time that this change is read, and differs for every
	// other change of this source. A source that sets Position.Seq may leave it
	// empty; [Origin.ID] serves both kinds.
	ID string
	// Version rises with each change of a key, within one [Origin.Identity].
	// It is 0 where the source has no ordered version, or no Time.
	Version uint64

	// Route is set only by a mapping function.
	Route *Route

	// Ticket belongs to the pipeline.
	Ticket uint64
	// Part numbers, from 1, the Parts messages that a mapping function made of
	// one. Both are 0 for a message that was not split.
	Part, Parts uint16
	Op          Op
	// Kind tells a message to copy from one that only moves the position.
	Kind Kind
	// AfterGap says that the source may have removed, unread, what came just before.
	AfterGap bool
	// Barrier marks an event about a whole collection, such as a truncation. It
	// has no key, whatever the settings say, and keeps its place among all keys.
	Barrier bool
}

// Kind says whether a message is for the target.
type Kind uint8

const (
	// Fresh is a message to copy.
	Fresh Kind = iota
	// Replayed is a message that is read again although the target is past it.
	// It is sampled and committed, but not written.
	Replayed
	// Marker has only a Position, to commit once all before it is confirmed,
	// and a Time, up to which the source has nothing more to give.
	Marker
)

// Overhead is what holding a message costs in memory besides its content.
const Overhead = 384

// Size is what the message counts for against max_buffer.
func (m *Message) Size() int {
	size := Overhead + len(m.Subject) + len(m.RawHeader) + len(m.Data)
	if len(m.Header) > 0 {
		size += Overhead
	}
	for name, values := range m.Header {
		for _, value := range values {
			size += len(name) + len(value) + 64
		}
	}
	return size
}
