package ingest

import (
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// A replica has one writer, and must store each message under the source's own sequence. A batch does that
// if its first message has a precondition. But a batch skips a repeated id in silence, which would move every
// later message. So from the first id on, and where there are no batches, messages go in a chain: each one
// expects the sequence before its own, and the ack of one proves that all before it are stored.

// ErrRepeatedID means that a replica took a message for the repeat of an earlier one, which had the same id.
var ErrRepeatedID = errors.New("it remembers the message's Nats-Msg-Id from an earlier message")

// MaxChainRef bounds what [Ref.Append] adds for a message of a chain.
const MaxChainRef = 20

// chain is the messages in flight, which are the oldest of the queue.
type chain struct {
	sent int
	// unguarded says that the only one in flight had no room for its precondition.
	unguarded bool
}

// writeInSequence starts a batch or a chain.
func (m *Machine) writeInSequence() {
	oldest := m.items[0]
	if oldest.Chained {
		m.cfg.Batches = false
	}
	if !m.goesAlone(oldest) && m.cfg.Unguarded {
		m.write(Guard{})
		return
	}
	if !m.goesAlone(oldest) {
		m.write(Guard{Precondition: inSequence(oldest)})
		return
	}
	m.silence.progress(m.now)
	m.deadline = m.now.Add(beat)
	m.chain = &chain{unguarded: !hasRoomForChain(oldest)}
	m.sendChain(1) // it has an ack of its own, which names the cause of a refusal
}

func inSequence(item Item) Precondition { return Precondition{OfStream, item.Seq - 1} }

func hasRoomForChain(item Item) bool { return inSequence(item).size() <= int(item.Spare) }

func (m *Machine) canExtendChain() bool {
	c := m.chain
	return c != nil && !c.unguarded && !m.closing && !m.cfg.Batches &&
		c.sent < min(len(m.items), m.tuning.inFlight) && hasRoomForChain(m.items[c.sent])
}

// extendChain sends a stretch of the queue.
func (m *Machine) extendChain() {
	count, bytes := 0, 0
	for _, item := range m.items[m.chain.sent:min(len(m.items), m.tuning.inFlight)] {
		if bytes >= sendBytes || !hasRoomForChain(item) {
			break
		}
		count++
		bytes += int(item.Size)
	}
	m.silence.sent()
	m.sendChain(count)
}

func (m *Machine) sendChain(count int) {
	c := m.chain
	send := Send{Index: c.sent, Count: count, Ref: Ref{Seq: m.items[c.sent+count-1].Seq}, Chained: true}
	if !c.unguarded {
		send.Guard.Precondition = inSequence(m.items[c.sent])
	}
	c.sent += count
	m.do(send)
}

func (m *Machine) hearChain(reply Reply) {
	seq, oldest := reply.Ref.Seq, m.items[0].Seq
	if seq < oldest || seq >= oldest+uint64(m.chain.sent) {
		return
	}
	switch {
	case reply.Err == nil && reply.Ack.Seq == seq:
		m.confirmChain(int(seq-oldest) + 1)
	case reply.Ack.Duplicate, jsapi.Is(reply.Err, jsapi.IDInFlight):
		m.fail(ErrRepeatedID)
	case reply.Err == nil:
		m.fail(fmt.Errorf("it stored message %d as %d", seq, reply.Ack.Seq))
	case jsapi.Is(reply.Err, jsapi.WrongLastSequence), errors.Is(reply.Err, jsapi.ErrBusy):
		m.tuning.inFlight = max(min(m.tuning.inFlight, m.chain.sent)/2, minInFlight) // its queue may have been full
		m.fail(fmt.Errorf("it left a message out, and refused those after it: %w", reply.Err))
	default:
		m.fail(reply.Err)
	}
}

func (m *Machine) confirmChain(count int) {
	m.tuning.timeout = minTimeout
	m.tuning.inFlight = min(m.tuning.inFlight+count/16+1, MaxInFlight)
	m.fence.lastCopyAt = m.items[count-1].Seq
	m.confirm(count, "")
	m.chain.sent -= count
	if m.chain.sent == 0 {
		m.chain = nil
		m.deadline = NextIdleCheck(m.now)
	}
}
