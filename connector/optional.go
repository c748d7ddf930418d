package connector

import (
	"context"
	"math"
	"time"
)

// Resumer is a [Writer] that knows from the target itself where the flow stands.
type Resumer interface {
	// Resume fences off earlier writers, then moves the reader that the writer
	// was opened with to just after the target's last copy. It is called once,
	// before the first Read.
	Resume(ctx context.Context) error
}

// Sizer is a [Writer] that helps the pipeline to size its window.
type Sizer interface {
	// Costs is called once, before the first Write and after any Resume.
	Costs() Costs
}

// Costs is what writing to a target takes. A field that the writer cannot tell is zero.
type Costs struct {
	// RoundTrip is how long a small request took. Without it, the pipeline takes
	// the first answer's delay for the link's, though that may include a queue.
	RoundTrip time.Duration
	// Overhead is the memory, in bytes, that the writer needs for each message
	// that it holds. It counts against max_buffer.
	Overhead int
}

// Screener is a [Writer] that must not be given some messages.
type Screener interface {
	// Skips reports whether m is to be passed over, as one is that has been in the target before.
	Skips(ctx context.Context, m *Message) (bool, error)
}

// Finisher is a [Writer] with work left when a flow that runs once has had everything confirmed.
type Finisher interface {
	// Finish is called before Close, and may take as long as it needs. If it
	// reports a fault to [Results.Failed], the pass is not done, and is tried again.
	Finish(ctx context.Context)
}

// Leaver is a [Target] that may have changed something for the flow's sake alone.
type Leaver interface {
	// Leave undoes that, as far as ctx allows. It is called after the last attempt, unless another node has taken the flow.
	Leave(ctx context.Context)
}

// RetryTimer is [Results] that can show when a writer tries again.
type RetryTimer interface {
	// RetryIn follows [Results.Retrying] or a refusal that is held, and says how long the writer waits.
	RetryIn(wait time.Duration)
}

// Backlogger is a [Reader] that knows how far behind it is, so that its [Lagger] need not be asked.
// While it is idle, Read gives a [Marker] every few seconds, or a backlog of 0 is not believed.
type Backlogger interface {
	// Backlog is how many messages Read has yet to return, or [Uncounted]. It does not block.
	Backlog() uint64
}

// Uncounted is the backlog of a reader whose source has yet to answer it.
const Uncounted uint64 = math.MaxUint64

// Recaller is a [Reader] that numbers its messages, and can look one up again.
// Its methods may be called from any goroutine, until the writer is closed.
type Recaller interface {
	// End is the last sequence that the source has now. It fails if the source was recreated.
	End(ctx context.Context) (uint64, error)
	// Recall returns a message with its key and its subject as mapped, a [Marker]
	// for one that the flow does not select, or nil if the source does not have it.
	Recall(ctx context.Context, seq uint64) (*Message, error)
}

// ChangeLog is a [Reader] of a log of changes, which may repeat some that the target holds.
// Every attempt has to give the same changes in the same order. Any other log is a [KeyedLog].
type ChangeLog interface {
	// Locate reports whether id is the [Message.ID] of a change, and whether Read is about to repeat it.
	Locate(id string) (isChange, repeated bool)
	// ContinueAfter leaves out that change and all before it. It is called before the first Read.
	ContinueAfter(id string)
}

// KeyedLog is a [Reader] of changes that are in order only for each key. An attempt
// may leave out a state that a later one replaces, and the next attempt may include it.
type KeyedLog interface {
	// Repeats reports whether Read may repeat the change whose [Origin.ID] ends in id, which is what
	// follows the identity and its '-'. It is called before the first Read, and after any [Refiller.Fills].
	Repeats(id string) bool
}

// Holder is a [Reader] of a source that admits one reader at a time.
type Holder interface {
	// StillHolds reports whether the source confirms that no other has read it since this one was opened.
	// It may be called from any goroutine.
	StillHolds(ctx context.Context) bool
}

// Refiller is a [Reader] that holds the latest state of every key, and can give it again.
type Refiller interface {
	// Fills names the target's incarnation, and reports whether the reader has gone
	// back because it was filling another. It is called before the first Read, once earlier
	// writers are fenced off. The reader drops what it has read ahead, which may be older than their copies.
	Fills(ctx context.Context, target string) (again bool)
}

// Snapshotter is a [Reader] that can read everything again for a target that has lost it.
type Snapshotter interface {
	// WritesTo gives the incarnation of each place that the target writes to, or "" for one that
	// does not exist yet. It is called before the first Read, and from any goroutine when
	// one changes. An error, which may be [ErrReopen], has to end the attempt.
	WritesTo(ctx context.Context, destinations map[string]string) error
}

// Adder is [SourceSettings] that can tell whether a message ever replaces or deletes another.
type Adder interface {
	// OnlyAdds reports whether none does.
	OnlyAdds() bool
}

// FieldTracker is [SourceSettings] whose source may let a target take its keys from the body.
// A source without it is taken to give changes that tell no former value of a field.
type FieldTracker interface {
	// TracksField reports whether a document that loses its value at that gjson path always gets a deletion with that value.
	TracksField(path string) bool
}

// Placer is [TargetSettings] whose target can take a document's place from its body.
type Placer interface {
	// PlacingFields returns the gjson paths of the key and of the routing value. Either may be "".
	PlacingFields() (key, routing string)
}

// Namer is [TargetSettings] whose target keeps one document under each id.
type Namer interface {
	// NamesCollection tells which messages of an origin have their collection's name
	// in their id, and whether the settings ask for that rather than leave it to the origin.
	NamesCollection(from Origin) (names func(*Message) bool, asked bool)
}

// Router is [TargetSettings] whose target has several indices or topics to choose from.
type Router interface {
	// Destination names the one for m, or says why there is none.
	Destination(m *Message) (string, error)
}

// Lagger is a [Source] that can say how far behind the flow is, with or without an open reader.
type Lagger interface {
	// Lag asks the source what lies after the committed position.
	Lag(ctx context.Context) (Lag, error)
}

// Lag is the work that a flow has yet to confirm. A field that the source cannot tell is zero.
type Lag struct {
	Messages uint64
	// Bytes is what the source retains for this flow's sake.
	Bytes uint64
	// Oldest is the source's time of the first such message.
	Oldest time.Time
}

// Checker is a [Source] or [Target] that can try what the flow needs of it.
type Checker interface {
	// Check changes nothing, and returns a finding for each thing that it tried.
	Check(ctx context.Context) []Finding
}

// Finding is the result of trying one thing.
type Finding struct {
	// What names the thing, such as "source login".
	What     string
	Severity Severity
	// Detail says what was found, and Remedy what to do about a warning or failure.
	Detail, Remedy string
}

// Severity grades a finding.
type Severity string

// The severities of a finding. Only Failure makes a check fail.
const (
	OK      Severity = "ok"
	Warning Severity = "warning"
	Failure Severity = "failure"
)
