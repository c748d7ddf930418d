package ingest

import (
	"cmp"
	"errors"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// A replicated stream skips a message whose id is that of a write which is only proposed, and acks it
// like any other. If that write is lost with its leader, neither is stored. So an ack for a
// message with an id is believed only once a probe has found that id stored. All before it then are too.

// probes is the state of a batch's questions about its ids.
type probes struct {
	// askedTo is the last message that has been asked about.
	askedTo uint64
	// again says that its write was still in flight.
	again bool
}

var errNotStored = errors.New("the stream acknowledged a copy and has not stored it; it may have changed its leader")

// needsProbe reports whether the stream's word on the batch's first count messages is not enough.
func (m *Machine) needsProbe(count, targetSeq uint64) bool {
	b := m.batch
	hasID := m.items[count-b.confirmed-1].HasID || count == 1 && b.firstHasID
	toldOfThisOne := count == 1 && (targetSeq > 0 || b.answers.final != nil && b.answers.final.Duplicate)
	return hasID && !toldOfThisOne && (m.cfg.ChecksAcks() || m.cfg.CommitsEach() || m.cfg.Replicated && b.onTrial)
}

func (m *Machine) probe(count uint64) {
	if p := &m.batch.probes; count != p.askedTo {
		p.askedTo, p.again = count, false
		m.silence.sent()
		m.sendProbe()
	}
}

func (m *Machine) sendProbe() {
	b := m.batch
	ref := Ref{Batch: b.id, AckEvery: 1, Seq: 1, Op: Commit, Probes: b.probes.askedTo}
	m.do(Probe{Index: int(b.probes.askedTo - b.confirmed - 1), Ref: ref})
}

// awaitsProbe reports whether some messages may yet be confirmed by one.
func (m *Machine) awaitsProbe() bool {
	count, _ := m.claimed()
	return count > m.batch.confirmed
}

func (m *Machine) hearProbe(reply Reply) {
	b, asked := m.batch, reply.Ref.Probes
	p := &b.probes
	count, targetSeq := m.claimed()
	switch {
	case asked <= b.confirmed || asked > count:
	case reply.Ack.Type == jsapi.FlowAck: // the answer follows
	case reply.Err == nil && reply.Ack.Duplicate:
		if asked < count {
			targetSeq = 0
		}
		m.confirmBatch(asked, targetSeq)
	case asked < p.askedTo: // a later probe speaks for this one too
	case jsapi.Is(reply.Err, jsapi.IDInFlight, jsapi.TooManyBatches), errors.Is(reply.Err, jsapi.ErrBusy):
		p.again = true
	case jsapi.Is(reply.Err, jsapi.WrongLastSequence):
		m.fail(errNotStored)
	default:
		m.fail(cmp.Or(reply.Err, errNotStored))
	}
}
