// Package connector is the contract between the pipeline and the two ends of a flow.
//
// A [Source] and a [Target] live as long as their flow. Each attempt to copy
// opens a [Reader] and a [Writer] on them, and any fault closes both: the next
// attempt starts from what was committed. A position is committed only once the
// target has confirmed every message up to it, so delivery is at least once.
// A writer that is also a [Resumer] makes it exactly once.
package connector

import (
	"context"
	"log/slog"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
)

// SourceSettings are a connector's validated settings, from which it makes a source.
type SourceSettings interface {
	config.Settings
	// NewSource starts nothing and touches no network.
	NewSource(Env) (Source, error)
}

// TargetSettings are a connector's validated settings, from which it makes a target.
type TargetSettings interface {
	config.Settings
	// NewTarget starts nothing and touches no network.
	NewTarget(Env) (Target, error)
}

// Env is what a flow gives to its two ends.
type Env struct {
	// Site is the configuration's top-level name.
	Site string
	// StateStore is the folder for state, or "".
	StateStore string
	// Flow is validated, with its defaults filled in.
	Flow config.Flow
	// Logger is never nil, and already names the flow.
	Logger *slog.Logger
	// Metrics is never nil. It adds the common prefix and the flow's labels,
	// and what is registered on it goes away with the flow.
	Metrics prometheus.Registerer

	// Lease reads the clock, and returns an error once this attempt may write no more: its node has lost the
	// election, or was frozen. It is nil if the source is a stream and there is no election.
	// A target that cannot fence earlier writers asks it before each write.
	Lease func() error

	// DryRun forbids every change to either end, saving a position included.
	DryRun bool
	// Once makes Read return [ErrEnd] at what was the source's end when it was first opened.
	Once bool
}

// Source is where a flow reads.
type Source interface {
	// Open connects and finds the saved position. It makes one attempt: the
	// pipeline retries. ctx bounds the call, not the reader's life.
	Open(ctx context.Context) (Reader, error)
}

// Reader is one attempt at reading a source.
type Reader interface {
	// Origin describes what is being read.
	Origin() Origin
	// Read waits for a message, then returns it with those already behind it,
	// in order. It never waits to fill a batch. The caller owns the result.
	// Read is not called while the flow's window is full, for however long, and
	// a reader holds at most a few MiB beyond what it has returned. Any error
	// ends the attempt, and any but [ErrEnd] is a fault.
	Read(ctx context.Context) ([]Message, error)
	// Commit says that the target has everything up to and including last, which
	// Read returned. It must not block, and may be called during Read. Calls come
	// in source order, one at a time, and never during or after Close.
	Commit(last *Message)
	// Close saves what was committed, as far as ctx allows, and ends the
	// reader's goroutines.
	Close(ctx context.Context) error
}

// Origin describes a source to its target.
type Origin struct {
	// Identity is a short token of letters, digits, '-' and '_' that names this
	// source, and changes when it is recreated, as far as the source can tell.
	Identity string
	// Created is when this source came to be; zero if it cannot tell.
	Created time.Time
	// Subjects covers every subject that the source gives, before mapping.
	Subjects []string
	// Events is true for a plain stream, where a message does not replace the
	// earlier ones of its key.
	Events bool
	// ManyCollections is true if messages come from more than one table or
	// collection, whose keys may be equal.
	ManyCollections bool
	// Retracts is true if a change of the fields that a [Placer] names comes after a deletion with their former values.
	Retracts bool
}

// ID names a message of this origin: the same at every attempt, and unlike any other's.
func (o Origin) ID(m *Message) string { return string(o.AppendID(make([]byte, 0, 64), m)) }

// AppendID appends the result of [Origin.ID] to id.
func (o Origin) AppendID(id []byte, m *Message) []byte {
	id = append(append(append(id, o.Identity...), '-'), m.ID...)
	if m.ID == "" {
		// The time tells apart two messages that a restored source gave one number.
		id = strconv.AppendUint(id, m.Position.Seq, 10)
		id = strconv.AppendInt(append(id, '-'), m.Time.UnixMilli(), 36)
	}
	if m.Part > 0 {
		id = strconv.AppendUint(append(id, '-'), uint64(m.Part), 10)
	}
	return id
}

// Target is where a flow writes.
type Target interface {
	// Open connects, in one attempt, and prepares for the messages of from.
	// ctx bounds the call, not the writer's life.
	Open(ctx context.Context, from Reader, results Results) (Writer, error)
}

// Writer is one attempt at writing to a target.
type Writer interface {
	// Write takes messages and returns at once; their fate goes to [Results].
	// The pipeline bounds how many are unanswered. The slice is only valid
	// during the call, the messages until they are stored.
	Write(msgs []*Message)
	// Close confirms what is in flight, as far as ctx allows, and ends the
	// writer's goroutines. It reports nothing after it has returned.
	Close(ctx context.Context) error
}

// Results is how a writer answers. Its methods may be called from any goroutine.
// A message may be committed after the call that reported it has returned.
type Results interface {
	// Stored reports messages that the target holds durably, in any order.
	Stored(msgs ...*Message)
	// Skipped reports a message that was not written, since the writer found that it came from the target.
	Skipped(m *Message)
	// Refused reports a message that the target will never accept as it is.
	// True means that it was set aside as a dead letter, and the writer goes on
	// without it. False means hold it: try it again later, or fail.
	Refused(ctx context.Context, m *Message, cause error) bool
	// Retrying reports a passing fault. The writer keeps m and sends it again.
	Retrying(m *Message, cause error)
	// Failed ends the attempt. What was not stored is read again by the next.
	Failed(cause error)
}
