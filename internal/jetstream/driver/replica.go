package driver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Replica has a driver store each message under its source sequence. It must be the stream's only writer.
//
// Each sequence that the source lacks is taken up by an empty message, the filler. A queued
// [connector.Marker] has fillers written up to its sequence. Neither is reported to the results.
type Replica struct {
	Target connector.Stream
	// Last is the last sequence that the target has, and then the last that was given to the machine.
	Last          uint64
	FillerSubject string
	// StoredFillers hears that the target has confirmed some fillers.
	StoredFillers func()

	filler connector.Message
}

// fillGap admits fillers up to m, and reports whether m is next or has been passed.
func (d *Driver) fillGap(m *connector.Message) bool {
	r, through := d.replica, m.Position.Seq
	if m.Kind != connector.Marker {
		through--
	}
	for ; r.Last < through && len(d.pending) < ingest.MaxInFlight; r.Last++ {
		d.items = append(d.items, ingest.Item{Seq: r.Last + 1, Size: connector.Overhead, Spare: ampleRoom})
		d.pending = append(d.pending, &r.filler)
	}
	return r.Last >= through
}

// needsChain reports whether a batch would take m for a repeat, or take a header out of it.
func needsChain(m *connector.Message) bool {
	return header.Get(m.RawHeader, nats.MsgIdHdr) != "" || header.Get(m.RawHeader, "Nats-Required-Api-Level") != ""
}

// withoutFillers takes them out of some confirmed messages, in place.
func (r *Replica) withoutFillers(stored []*connector.Message) []*connector.Message {
	copies := slices.DeleteFunc(stored, func(m *connector.Message) bool { return m == &r.filler })
	if len(copies) < len(stored) {
		r.StoredFillers()
	}
	return copies
}

// look answers an [ingest.Look]. Every message up to a replica's last sequence has been stored.
func (r *Replica) look(ctx context.Context, asked ingest.Look) ingest.Looked {
	found := ingest.Looked{Batch: asked.Batch, Searched: true}
	if info, err := r.Target.Current(ctx); err == nil { // or else ending the batch will name the fault
		found.Seq, found.TargetSeq = info.State.LastSeq, info.State.LastSeq
	}
	return found
}

// isOpaque reports whether a replica gets m's header block as it is, since no line can be added to it or taken out.
func (c *Copies) isOpaque(m *connector.Message) bool {
	return c.Encoder.Headers.Verbatim && len(m.RawHeader) > 0 && !header.Framed(m.RawHeader) && !bytes.Contains(m.RawHeader, []byte("Nats-"))
}

// Settle gives a stream's last sequence once it has dealt with all that was in its queue, counting what it has only proposed.
// It sends a message whose precondition cannot hold, and the refusal names that sequence.
func Settle(ctx context.Context, link Link, subject string, timeout time.Duration) (uint64, error) {
	block := header.AppendLine([]byte(header.Start), ingest.OfStream, strconv.FormatUint(ingest.Impossible, 10))
	ref := ingest.Ref{Seq: ingest.Impossible}
	link.Publish(subject, ref, append(block, header.End...), nil)
	if err := link.Send(); err != nil {
		return 0, err
	}
	for deadline := link.Now().Add(timeout); link.Now().Before(deadline); {
		events, err := link.Wait(ctx, deadline)
		if err != nil {
			return 0, err
		}
		for _, event := range events {
			if fault, ok := event.(ingest.Fault); ok && fault.Subject == subject {
				return 0, fault.Err
			}
			if reply, ok := event.(ingest.Reply); ok && reply.Ref == ref {
				return lastSeqIn(reply.Err)
			}
		}
	}
	return 0, fmt.Errorf("%w for %v", ingest.ErrSilent, timeout)
}

func lastSeqIn(err error) (uint64, error) {
	refusal, refused := errors.AsType[*jsapi.Error](err)
	if refused && refusal.Code == jsapi.WrongLastSequence {
		return strconv.ParseUint(strings.TrimPrefix(refusal.Description, "wrong last sequence: "), 10, 64)
	}
	if err == nil {
		err = errors.New("it stored a message whose precondition was false")
	}
	return 0, err
}
