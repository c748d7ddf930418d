package connector

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector/checkpoint"
)

// StreamReader is a [Reader] of a numbered log that keeps a checkpoint. A target that can be
// read back uses it to copy exactly once. Its methods may be called from any goroutine.
type StreamReader interface {
	Reader
	// Stream is the source, as it was when it was opened.
	Stream() SourceStream
	// StoredSubjects gives patterns for the messages that the source holds or will hold.
	StoredSubjects(ctx context.Context) ([]string, error)

	// Checkpoint is the position as this process has it, and Saved is as the source has it now.
	// Saved gives the zero value if there is none.
	Checkpoint() checkpoint.Checkpoint
	Saved(ctx context.Context) (checkpoint.Checkpoint, error)
	// Amend changes the checkpoint. The change is saved within seconds, or by Save.
	Amend(change func(*checkpoint.Checkpoint))
	Save(ctx context.Context) error

	// StartAt saves a new checkpoint, and says where to read from. It is called before the first Read.
	StartAt(ctx context.Context, start Start) error
}

// Start is where a target wants its source to go on.
type Start struct {
	Checkpoint checkpoint.Checkpoint
	// After is the last message that the target has.
	After checkpoint.Point
	// Exact says that nothing later has been copied.
	Exact bool
	// Holds searches the target, from the copy of a source sequence on. Its result reports whether
	// a message is among those copies. A queue asks before it lets go of one that it has not sent.
	Holds func(ctx context.Context, from uint64) (func(*Message) bool, error)
}

// SourceStream is a stream that a flow reads.
type SourceStream struct {
	Stream
	// Durable says that the checkpoint outlives the process, and Visible that other flows can read it.
	Durable, Visible bool
}

// Stream is one incarnation of a stream: another of its name, made later, is another stream.
type Stream struct {
	Log
	// ID names the incarnation.
	ID string
	// Info is as of opening.
	Info *jetstream.StreamInfo
	// SizeLimit is the most that a message's headers and body may take together.
	SizeLimit int
	// Domain is its JetStream domain, and Server is the id of the lone server that holds it. Either is "" if there is no telling.
	Domain, Server string
}

// Name is the stream's name.
func (s Stream) Name() string { return s.Info.Config.Name }

// Current asks for the stream's state, and fails if it is no longer the stream that was opened.
func (s Stream) Current(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := s.Describe(ctx)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", s.Name(), err)
	}
	if !info.Created.Equal(s.Info.Created) {
		return nil, fmt.Errorf("stream %s was recreated", s.Name())
	}
	return info, nil
}

// Log is the reads that a stream offers. None takes a message off a queue.
// Messages have their headers in RawHeader, and a filter of "" matches all.
type Log interface {
	Describe(ctx context.Context) (*jetstream.StreamInfo, error)
	// Get reads the message at seq. Like Last and Next, it gives nil if there is none.
	Get(ctx context.Context, seq uint64) (*Message, error)
	// Last reads the newest message that matches filter.
	Last(ctx context.Context, filter string) (*Message, error)
	// Next reads the first message from seq on that matches filter.
	Next(ctx context.Context, filter string, seq uint64) (*Message, error)
	// SeqAt is the sequence of the first message stored at or after t, or else the one after info's last.
	SeqAt(ctx context.Context, info *jetstream.StreamInfo, t time.Time) (uint64, error)
	// Scan visits the messages of r up to sequence last, in order, until visit returns an error.
	Scan(ctx context.Context, r Range, last uint64, visit func(*Message) error) error
	// Subjects visits, once or more, each subject that matches filter and has a message.
	Subjects(ctx context.Context, filter string, visit func(subject string)) error
}

// Range selects messages.
type Range struct {
	// Filter is a subject pattern; "" selects all.
	Filter string
	// From is the first sequence.
	From uint64
	// Since, if set, leaves out the messages that were stored before it.
	Since time.Time
	// HeadersOnly may leave the bodies out.
	HeadersOnly bool
	// Ahead is how many bytes a scan may read ahead; 0 for a few MiB.
	Ahead int
}
