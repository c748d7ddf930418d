// Package ingest is the protocol by which copies are written to a stream, as a state machine.
//
// Whatever becomes of the process or of its messages on the way, the stream stores a prefix of
// what was queued, and a message is confirmed only once it is stored. Of two writers that begin
// at the same message, one is refused. docs/protocol.md numbers these invariants.
//
// A [Machine] has no clock, goroutine or connection. Its driver gives it each [Event]
// with the time, carries out the [Action]s that come back, and sends a [Tick] at its deadline.
package ingest

import (
	"errors"
	"time"
)

const (
	// MaxInFlight stays under the 100,000 messages that a stream queues for all its writers.
	MaxInFlight = 1 << 16
	minInFlight = 64

	// A target that says nothing for this long is tried afresh. It doubles each time, in case the server is only slow.
	minTimeout = 3 * time.Second
	maxTimeout = 2 * time.Minute
)

// Errors that a [Fail] may wrap.
var (
	ErrSilent = errors.New("it said nothing")
	ErrEnded  = errors.New("it ended the batch: it changed its leader, lost a message on the way, or has another writer of this flow")
	// ErrRevived means that an earlier writer's batch is open again.
	ErrRevived = errors.New("its new leader revived another writer's batch")
)

// Config describes the target, and what is written to it.
type Config struct {
	// Batches says that the stream takes fast batches. Otherwise each message waits for its own ack.
	Batches bool
	// Replicated says that the stream proposes a message to its peers before it stores it.
	Replicated bool
	// Prechecks says that it checks a precondition before it proposes the message, as servers do from 2.12.
	Prechecks bool

	// Sequenced says that the stream is a replica, which must store each item under its Seq. Items then have no gaps.
	Sequenced bool
	// Unguarded leaves the precondition off a replica's batches. Its claim is enough, if it has been left to settle.
	Unguarded bool
	// Fenced says that the stream can be searched for the flow's copies, so that competing writers are found.
	Fenced bool
	// Diverges says that competing writers may send different messages, as those of a database do. Ids then do not stop them.
	Diverges bool
	// Readable says that no consumer takes a copy away, so that it can be read back.
	Readable bool
	// Transforms says that the stream stores a message under another subject.
	Transforms bool
	// EveryID says that every copy has an id, by which the stream drops a repeat.
	EveryID bool
	// Window is how long the stream remembers an id, and IDSize is the most that one adds to a copy.
	Window time.Duration
	IDSize int
	// RoundTrip is how long the stream takes to answer.
	RoundTrip time.Duration

	// BatchPrefix starts the id of each batch. It is [PrefixLen] long, and new for each machine.
	BatchPrefix string
}

// ChecksAcks reports whether an ack for a copy with an id has to be followed by a [Probe].
// A window that may have passed by then leaves nothing to ask.
func (c Config) ChecksAcks() bool {
	return c.Batches && c.Replicated && c.Window > time.Second+4*c.RoundTrip
}

// CommitsEach reports whether a copy with an id has to be a batch of its own, since the window is too short for a [Probe].
// The answer to such a commit tells a stored id from one that is only proposed.
func (c Config) CommitsEach() bool {
	return c.Batches && c.Replicated && !c.Sequenced && !c.ChecksAcks()
}

// Start is what is known of the stream when writing begins.
type Start struct {
	// CheckedTo is the sequence up to which the stream has been searched for the flow's copies.
	CheckedTo uint64
	// LastCopyAt is the newest copy's sequence, or less. It is 0 if there is none.
	LastCopyAt uint64
	// Inherited is an earlier writer's batch that a new stream leader would revive, or "".
	Inherited string
}

// Tuning is what one machine has learned of the target, for the next. The zero value has learned nothing.
type Tuning struct {
	inFlight int
	timeout  time.Duration
}

// Timeout is how long the target may say nothing.
func (t Tuning) Timeout() time.Duration { return max(t.timeout, minTimeout) }

// Item is what the machine knows of one message.
type Item struct {
	// Seq and Part are its place in the source.
	Seq  uint64
	Size int32
	// Spare is how many more bytes of headers it has room for.
	Spare int32
	Part  uint16
	// HasID says that it has a Nats-Msg-Id however it is sent.
	HasID bool
	// Chained says that a batch would skip or alter it, so that a replica has to take it in a chain.
	Chained bool
	// Bare says that it has no provenance headers, so it cannot be read back.
	Bare bool
	// Solo says that its subject leaves no room for a batch's reply subject.
	Solo bool
}
