package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// pubAck is the server's answer to a publish, or one of its answers to a batch.
type pubAck struct {
	// Type is "ack", "gap" or "err" for a batch's flow control, and empty for a final answer.
	Type string `json:"type"`
	// Seq is of the batch in flow control, and of the stream in a final answer.
	Seq       uint64       `json:"seq"`
	Stream    string       `json:"stream"`
	Count     uint64       `json:"count"`
	Duplicate bool         `json:"duplicate"`
	Error     *jsapi.Error `json:"error"`
}

var (
	errNoStream = errors.New("no stream answered: it is gone, has no leader, or does not listen on the subject")
	errBusy     = errors.New("the stream's queue of writes is full (429)")
)

func parseAck(reply *nats.Msg) (ack pubAck, err error) {
	switch reply.Header.Get("Status") {
	case "503":
		return ack, errNoStream
	case "429":
		return ack, errBusy
	}
	if err := json.Unmarshal(reply.Data, &ack); err != nil {
		return ack, fmt.Errorf("the answer to a copy is not JetStream's: %w", err)
	}
	if ack.Error != nil {
		return ack, ack.Error
	}
	if ack.Type == "" && ack.Stream == "" {
		return ack, errors.New("the answer to a copy is not JetStream's: something else replies on its subject")
	}
	return ack, nil
}

// writeAlone writes one message and waits for its ack. It is the path for a target without fast batches.
func (w *writer) writeAlone(ctx context.Context, g guard) error {
	m, batchID := w.pending[0], w.newBatchID()
	w.encoder.useBatch(batchID)
	for id, renamed := w.stableID(), 0; ; renamed++ {
		out, bare, err := w.encoder.encode(m)
		if err != nil {
			return err
		}
		guarded := g.addTo(w.encoder)
		ownID := out.Header.Get(nats.MsgIdHdr) == "" || renamed > 0
		if ownID {
			w.encoder.addHeader(nats.MsgIdHdr, id)
		}
		if w.info == nil {
			w.encoder.addHeader(nats.ExpectedStreamHdr, w.stream.Name)
		}
		ack, err := w.request(ctx, out)

		// Before 2.12 a replicated stream remembers the id of a write that it refused,
		// and a purged stream remembers those of what it held. With a guard, another id is as safe.
		poisoned := jsapi.Is(err, jsapi.IDInFlight) || ack.Duplicate && ack.Seq == 0
		purged := ack.Duplicate && ownID && w.refills()
		switch {
		case (poisoned && w.marks() && (guarded || jsapi.Level(w.info) < jsapi.LevelPrechecks) || purged && guarded) && renamed < 2*maxRefusals:
			id += "." + strconv.FormatUint(ack.Seq, 10)
			continue
		case poisoned:
			return errors.New("the target has a write with this message's id in flight")
		case err != nil:
			return err
		case ack.Duplicate:
			w.fence.contended = true
			w.confirm(stored{count: 1})
		default:
			w.fence.passed(ack.Seq, guarded)
			w.confirm(stored{count: 1, seq: ack.Seq, batch: batchID, bare: bare})
		}
		return nil
	}
}

// stableID names the oldest pending message's copy, the same in every process.
// A refill needs new ones, since a purged stream remembers the old.
func (w *writer) stableID() string {
	id := w.flow.ID() + w.origin.ID(w.pending[0])
	if w.refilledAt > 0 {
		id += "-" + strconv.FormatUint(w.refilledAt, 10)
	}
	return id
}

func (w *writer) request(ctx context.Context, out *nats.Msg) (pubAck, error) {
	ctx, cancel := context.WithTimeout(ctx, w.patience)
	defer cancel()
	reply, err := w.stream.Conn.AskMsg(ctx, out)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return pubAck{}, errNoStream
	case errors.Is(err, context.DeadlineExceeded):
		return pubAck{}, w.silent()
	case err != nil:
		return pubAck{}, err
	}
	return parseAck(reply)
}

// silent gives up on a target that does not answer.
func (w *writer) silent() error {
	err := fmt.Errorf("stream %s said nothing for %v; %s", w.stream.Name, w.patience, jsapi.WhySilent)
	w.patience = min(2*w.patience, maxPatience)
	return err
}
