package ingest

import (
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/nats/header"
)

// Action is something for the driver to do, in the order given. An index counts from the oldest unconfirmed message.
type Action interface{ action() }

// Send publishes Count messages, from Index on.
type Send struct {
	Index, Count int
	// Ref is the first one's. The rest are appended to its batch.
	Ref Ref
	// Commit makes the message, which is then the only one, commit its batch.
	Commit bool
	// CopyBatch is the batch id for the copies' provenance headers.
	CopyBatch string
	// Guard is for the first one.
	Guard Guard
	// GuardsAll gives it to the rest too.
	GuardsAll bool
	// Chained gives each message after the first a precondition too, of one sequence more. Ref is then the last one's, and the others ask for no ack.
	Chained bool
}

// Guard keeps a competing writer from storing the same message.
type Guard struct {
	Precondition Precondition
	// ID gives the copy its stable id, if it has none. Renamed, unless it is 0, replaces any id by one of a fixed series.
	ID      bool
	Renamed int
}

// Precondition is the last sequence that a write expects. The zero value expects nothing.
type Precondition struct {
	// Header says whose last sequence: the stream's, or the subject's.
	Header string
	Seq    uint64
}

// The headers of a precondition.
const (
	OfStream  = nats.ExpectedLastSeqHdr
	OfSubject = nats.ExpectedLastSubjSeqHdr
)

func (p Precondition) size() int {
	return header.LineSize(p.Header, len(strconv.FormatUint(p.Seq, 10)))
}

// Control publishes an empty message that the stream does not store.
type Control struct{ Ref Ref }

// Probe asks whether the id of the message at Index is in the stream's duplicate window. It is an empty message
// with that id and with [Impossible]. The stream answers "duplicate" or refuses it, and stores nothing.
type Probe struct {
	Index int
	Ref   Ref
}

// Impossible is a last sequence that no stream and no batch reaches.
const Impossible = 1 << 62

// Survey asks what a new batch may expect of the stream. It is answered by [Surveyed], which has
// an error if another writer has stored a copy above After.
type Survey struct {
	After uint64
	// Quick says that there is no need to search if the subject has a message, and that is not above After.
	Quick bool
	// Stale says that the stream may have forgotten the ids of what another writer has stored meanwhile.
	Stale bool
}

// Look asks for the newest copy above After. It runs beside the writing, and is answered by [Looked].
type Look struct {
	Batch string
	After uint64
	// Search looks further if the last message on the newest copy's subject is another writer's.
	Search bool
	// Behind makes sure that no competing copy lies before the one that is found.
	Behind bool
}

// CatchUp asks for [CaughtUp] once all that is on the link has arrived.
type CatchUp struct{}

// Check asks whether the stream is still there. Only a failure is answered, by [Fault].
type Check struct{}

// Confirm says that the oldest Count messages are stored.
type Confirm struct {
	Count int
	// TargetSeq is the last one's sequence in the stream, or less.
	TargetSeq uint64
	// Batch stored them, unless it is "".
	Batch string
}

// Refuse says that the stream will never take the oldest message. The machine has forgotten
// its queue, and the driver queues again what it still wants written.
type Refuse struct{ Err error }

// Broken says that the stream refused the oldest message, and may have stored later ones of the batch.
type Broken struct{ Batch string }

// SlowDown says that the stream has no room for another batch, so messages now go one at a time.
type SlowDown struct{}

// Fail ends the attempt with an error, and Done after a [Close]. The machine takes no more events.
type (
	Fail struct{ Err error }
	Done struct{}
)

func (Send) action()     {}
func (Control) action()  {}
func (Probe) action()    {}
func (Survey) action()   {}
func (Look) action()     {}
func (CatchUp) action()  {}
func (Check) action()    {}
func (Confirm) action()  {}
func (Refuse) action()   {}
func (Broken) action()   {}
func (SlowDown) action() {}
func (Fail) action()     {}
func (Done) action()     {}
