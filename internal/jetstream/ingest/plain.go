package ingest

import (
	"errors"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// plain is one message that waits for its own ack. It always has its id.
type plain struct {
	ref       Ref
	copyBatch string
	// exclusive is as [isExclusive] says.
	exclusive bool
}

func (m *Machine) writePlain(guard Guard) {
	guard.ID, guard.Renamed = true, m.tries.renamed
	m.plain = &plain{
		ref:       Ref{Seq: uint64(m.writes%9 + 1)},
		copyBatch: batchID(m.cfg.BatchPrefix, m.writes),
		exclusive: isExclusive(guard, m.items[0]),
	}
	m.do(Send{Count: 1, Ref: m.plain.ref, CopyBatch: m.plain.copyBatch, Guard: guard})
	m.deadline = m.now.Add(beat)
}

func (m *Machine) hearPlain(reply Reply) {
	sent, ack := m.plain, reply.Ack
	m.plain = nil
	switch {
	case jsapi.Is(reply.Err, jsapi.IDInFlight), ack.Duplicate && ack.Seq == 0:
		m.idInFlight()
	case reply.Err != nil:
		m.retry(reply.Err)
	case ack.Duplicate:
		m.fence.shared = true
		m.confirm(1, "")
	default:
		m.tuning.timeout = minTimeout
		m.fence.stored(ack.Seq, sent.exclusive)
		m.confirm(1, sent.copyBatch)
	}
}

// idInFlight deals with a stream that knows the oldest message's id and has not stored it.
// A competing write may be on its way. Before 2.12, the id may also be of a write that
// was refused, and so never will be stored. Only another id gets past that.
func (m *Machine) idInFlight() {
	const patientWaits = 3
	t := &m.tries
	refusedItself := t.refused > t.renamed
	mayRename := m.cfg.Fenced && !m.cfg.Prechecks && t.renamed < 2*maxRefusals
	switch {
	case mayRename && (refusedItself || t.waited >= patientWaits):
		t.renamed++
	case t.waited < maxWaits:
		m.pause()
	default:
		m.fail(errors.New("the target has a write with this message's id in flight"))
	}
}
