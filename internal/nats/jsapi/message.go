package jsapi

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
)

type getRequest struct {
	Seq     uint64    `json:"seq,omitempty"`
	Last    string    `json:"last_by_subj,omitempty"`
	Next    string    `json:"next_by_subj,omitempty"`
	AtLeast time.Time `json:"start_time,omitzero"`
}

// Get reads the message at seq. Like Last and Next, it gives nil if there is none.
func (s Stream) Get(ctx context.Context, seq uint64) (*connector.Message, error) {
	return s.get(ctx, getRequest{Seq: seq})
}

// Last reads the newest message that matches filter; "" matches all.
func (s Stream) Last(ctx context.Context, filter string) (*connector.Message, error) {
	return s.get(ctx, getRequest{Last: cmp.Or(filter, ">")})
}

// Next reads the first message from seq on that matches filter; "" matches all.
func (s Stream) Next(ctx context.Context, filter string, seq uint64) (*connector.Message, error) {
	return s.get(ctx, getRequest{Seq: max(seq, 1), Next: cmp.Or(filter, ">")})
}

func (s Stream) get(ctx context.Context, request getRequest) (*connector.Message, error) {
	reply, err := call[struct {
		Message struct {
			Subject string
			Seq     uint64
			Hdrs    []byte
			Data    []byte
			Time    time.Time
		}
	}](ctx, s.Conn, "STREAM.MSG.GET."+s.Name, request)
	if Is(err, messageNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	stored := reply.Message
	if stored.Seq == 0 {
		return nil, fmt.Errorf("stream %s answered a get with neither a message nor an error", s.Name)
	}
	return &connector.Message{
		Subject: stored.Subject, RawHeader: stored.Hdrs, Data: stored.Data, Time: stored.Time, Position: connector.Position{Seq: stored.Seq},
	}, nil
}

// SeqAt is the sequence of the first message stored at or after t, or the
// sequence after info's last if there is none.
func (s Stream) SeqAt(ctx context.Context, info *jetstream.StreamInfo, t time.Time) (uint64, error) {
	state := info.State
	switch {
	case state.Msgs == 0 || t.After(state.LastTime):
		return state.LastSeq + 1, nil
	case !t.After(state.FirstTime):
		return state.FirstSeq, nil
	case Level(info) >= LevelGetByTime:
		m, err := s.get(ctx, getRequest{AtLeast: t})
		if m == nil {
			return state.LastSeq + 1, err
		}
		return min(m.Position.Seq, state.LastSeq+1), nil
	}
	low, high := state.FirstSeq, state.LastSeq+1
	for low < high {
		middle := low + (high-low)/2
		m, err := s.Next(ctx, "", middle)
		if err != nil {
			return 0, err
		}
		if m != nil && m.Time.Before(t) {
			low = m.Position.Seq + 1
		} else {
			high = middle
		}
	}
	return low, nil
}
