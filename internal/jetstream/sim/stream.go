package sim

import (
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// stream is the messages that a stream holds.
type stream struct {
	clock *clock
	cfg   js.StreamConfig
	// msgs has sequence n at n-1, or nil there once that is removed.
	msgs     []*connector.Message
	lastTime time.Time
	// leaderlessUntil is the end of an election, during which nothing answers.
	leaderlessUntil time.Time
}

func newStream(c *clock, cfg js.StreamConfig) *stream { return &stream{clock: c, cfg: cfg} }

func (s *stream) lastSeq() uint64 { return uint64(len(s.msgs)) }

func (s *stream) hasLeader() bool { return !s.clock.now.Before(s.leaderlessUntil) }

func (s *stream) add(subject string, header, body []byte) *connector.Message {
	if replaced := s.last(subject); replaced != nil && s.cfg.MaxMsgsPerSubject == 1 {
		s.remove(replaced.Position.Seq)
	}
	m := &connector.Message{Subject: subject, RawHeader: header, Data: body, Time: s.clock.now, Position: connector.Position{Seq: s.lastSeq() + 1}}
	s.msgs, s.lastTime = append(s.msgs, m), m.Time
	return m
}

func (s *stream) remove(seq uint64) { s.msgs[seq-1] = nil }

func (s *stream) get(seq uint64) *connector.Message {
	if seq == 0 || seq > s.lastSeq() {
		return nil
	}
	return s.msgs[seq-1]
}

func matches(filter string, m *connector.Message) bool {
	return m != nil && (filter == "" || subjects.Match(filter, m.Subject))
}

func (s *stream) last(filter string) *connector.Message {
	for seq := s.lastSeq(); seq > 0; seq-- {
		if m := s.get(seq); matches(filter, m) {
			return m
		}
	}
	return nil
}

func (s *stream) next(filter string, from uint64) *connector.Message {
	for seq := from; seq <= s.lastSeq(); seq++ {
		if m := s.get(seq); matches(filter, m) {
			return m
		}
	}
	return nil
}

func (s *stream) between(filter string, from, last uint64) (found []*connector.Message) {
	for m := s.next(filter, from); m != nil && m.Position.Seq <= last; m = s.next(filter, m.Position.Seq+1) {
		found = append(found, m)
	}
	return found
}

func (s *stream) info() *js.StreamInfo {
	info := &js.StreamInfo{Config: s.cfg, Created: epoch.Add(-time.Hour), TimeStamp: s.clock.now}
	state := &info.State
	state.LastSeq, state.LastTime = s.lastSeq(), s.lastTime
	if state.LastSeq > 0 {
		state.FirstSeq = state.LastSeq + 1
	}
	for _, m := range s.msgs {
		switch {
		case m == nil && state.Msgs > 0:
			state.NumDeleted++
		case m == nil:
		case state.Msgs == 0:
			state.FirstSeq, state.FirstTime, state.Msgs = m.Position.Seq, m.Time, 1
		default:
			state.Msgs++
		}
	}
	return info
}
