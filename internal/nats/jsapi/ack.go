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

// ErrNotAck means that a publish was answered by something other than a stream.
var ErrNotAck = errors.New("what answered is not a stream")

// Ack is a stream's word that it has a message.
type Ack struct {
	Stream string `json:"stream"`
	Seq    uint64 `json:"seq"`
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
	return DecodeAck(answer)
}

// DecodeAck reads the answer to a publish. The error is an [*Error] if a stream
// refused the message, [nats.ErrNoResponders] if none listens or it has no
// leader, and otherwise wraps [ErrNotAck].
func DecodeAck(answer *nats.Msg) (Ack, error) {
	if len(answer.Data) == 0 && answer.Header.Get("Status") == "503" {
		return Ack{}, nats.ErrNoResponders
	}
	ack, err := Decode[Ack](answer.Data)
	_, refused := errors.AsType[*Error](err)
	switch {
	case refused:
		return Ack{}, err
	case err != nil, ack.Stream == "":
		return Ack{}, fmt.Errorf("%w: it said %.60q", ErrNotAck, answer.Data)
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
