package jsapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

var (
	// ErrNotAck means that a publish was answered by something other than a stream.
	ErrNotAck = errors.New("what answered is not a stream")
	// ErrBusy means that the stream dropped a message unread. It may take later ones.
	ErrBusy = errors.New("the stream's queue of writes is full (429)")
)

// The types of [Ack]. Only a fast batch gets any but the final one.
const (
	FinalAck = ""
	FlowAck  = "ack"
	GapAck   = "gap"
)

// Ack is a stream's word that it has a message.
type Ack struct {
	Type   string `json:"type"`
	Stream string `json:"stream"`
	// Seq is a sequence of the stream in a final ack, and of the batch in any other.
	Seq uint64 `json:"seq"`
	// Count is how many of a batch's messages were stored, or skipped as duplicates.
	Count uint64 `json:"count"`
	// Duplicate says that the stream already had the message's id, at Seq.
	Duplicate bool `json:"duplicate"`
}

// Publish sends a message and waits for a stream to store it. It fails as
// [natsconn.Conn.AskMsg] and [DecodeAck] do.
func Publish(ctx context.Context, conn *natsconn.Conn, msg *nats.Msg) (Ack, error) {
	answer, err := conn.AskMsg(ctx, msg)
	if err != nil {
		return Ack{}, err
	}
	return DecodeAck(answer.Header.Get("Status"), answer.Data)
}

// DecodeAck reads the answer to a publish. The error is an [*Error] if a stream
// refused the message, [nats.ErrNoResponders] if none listens or it has no
// leader, or [ErrBusy]. Any other wraps [ErrNotAck].
func DecodeAck(status string, body []byte) (Ack, error) {
	switch status {
	case "503":
		return Ack{}, nats.ErrNoResponders
	case "429":
		return Ack{}, ErrBusy
	}
	ack, err := Decode[Ack](body)
	_, refused := errors.AsType[*Error](err)
	switch {
	case refused:
		return Ack{}, err
	case err != nil, ack.Type == FinalAck && ack.Stream == "":
		return Ack{}, fmt.Errorf("%w: it said %.60q", ErrNotAck, body)
	}
	return *ack, nil
}

// Decode reads any reply of JetStream. The error is an [*Error] if the reply is a refusal.
func Decode[Reply any](data []byte) (*Reply, error) {
	// A reply can be a large message, which is not worth parsing twice.
	if bytes.Contains(data, []byte(`"error"`)) {
		var failure struct{ Error *Error }
		err := json.Unmarshal(data, &failure)
		if err == nil && failure.Error != nil {
			return nil, failure.Error
		}
	}
	reply := new(Reply)
	if err := json.Unmarshal(data, reply); err != nil {
		return nil, fmt.Errorf("the reply is not JetStream's: %w", err)
	}
	return reply, nil
}
