package natstest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/nats-io/nats-server/v2/server"
)

// spentHeaders are the lines that a replica need not share with its source, and those that frame a block.
var spentHeaders = regexp.MustCompile(`(?m)^(NATS/1\.0|Nats-(Expected-|Batch-|Stream-Source:).*)?\r\n`)

// ExpectSame waits until a stream holds the same messages, under the same sequences, as at another site.
func (s *Site) ExpectSame(other *Site, stream string) {
	s.t.Helper()
	var difference error
	if !poll(Patience, func() bool { difference = s.Differs(other, stream); return difference == nil }) {
		s.t.Fatalf("stream %s: %v", stream, difference)
	}
}

// Differs says how a stream differs from its namesake at another site. It reads by message get, which changes no queue.
func (s *Site) Differs(other *Site, stream string) error {
	ours, err := s.state(stream)
	if err != nil {
		return err
	}
	theirs, err := other.state(stream)
	if err != nil {
		return err
	}
	if ours.Msgs != theirs.Msgs || ours.LastSeq != theirs.LastSeq {
		return fmt.Errorf("it has %d messages up to %d, want %d up to %d", ours.Msgs, ours.LastSeq, theirs.Msgs, theirs.LastSeq)
	}
	for seq, left := uint64(1), ours.Msgs; left > 0; left-- {
		got, err := s.next(stream, seq)
		if err != nil {
			return err
		}
		want, err := other.next(stream, seq)
		if err != nil {
			return err
		}
		sameHeaders := bytes.Equal(spentHeaders.ReplaceAll(got.Header, nil), spentHeaders.ReplaceAll(want.Header, nil))
		if got.Sequence != want.Sequence || got.Subject != want.Subject || !sameHeaders || !bytes.Equal(got.Data, want.Data) {
			return fmt.Errorf("it has %d %s %.200q %.40q, want %d %s %.200q %.40q",
				got.Sequence, got.Subject, got.Header, got.Data, want.Sequence, want.Subject, want.Header, want.Data)
		}
		seq = got.Sequence + 1
	}
	return nil
}

func (s *Site) state(stream string) (server.StreamState, error) {
	var reply server.JSApiStreamInfoResponse
	if err := s.ask(fmt.Sprintf(server.JSApiStreamInfoT, stream), nil, &reply); err != nil {
		return server.StreamState{}, err
	}
	if err := reply.ToError(); err != nil {
		return server.StreamState{}, err
	}
	return reply.State, nil
}

func (s *Site) next(stream string, seq uint64) (*server.StoredMsg, error) {
	var reply server.JSApiMsgGetResponse
	if err := s.ask(fmt.Sprintf(server.JSApiMsgGetT, stream), fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">"}`, seq), &reply); err != nil {
		return nil, err
	}
	return reply.Message, reply.ToError()
}

func (s *Site) ask(subject string, request []byte, reply any) error {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTime)
	defer cancel()
	answer, err := s.Conn.RequestWithContext(ctx, subject, request)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer.Data, reply)
}
