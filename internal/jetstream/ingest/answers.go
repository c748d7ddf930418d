package ingest

import (
	"errors"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// answers is all that the stream has said about a batch.
type answers struct {
	// acked messages are stored, or were skipped as duplicates.
	acked uint64
	// fault is why the message faultAt was not stored.
	fault   error
	faultAt uint64
	gap     bool
	// final is the last word on what was stored, and unknown says that there will be none.
	final   *jsapi.Ack
	unknown bool
	// askedToEnd says that an [EndRequest] is on its way, and busy that the stream had no room for it.
	askedToEnd, busy bool
	// heard counts the replies.
	heard uint64
}

// over reports whether the stream has had its last word.
func (a *answers) over() bool { return a.final != nil || a.unknown || a.faultAt == 1 }

func (a *answers) stopped() bool { return a.over() || a.gap || a.fault != nil }

func (m *Machine) hearBatch(reply Reply) {
	a := &m.batch.answers
	a.heard++
	switch {
	case reply.Ref.Seq == Impossible && (reply.Err != nil || reply.Ack.Type == jsapi.GapAck):
		finalWillCome := m.cfg.Replicated || !isFull(a.fault)
		ends, err := reply.Ends(finalWillCome)
		a.unknown = a.unknown || ends || err != nil
		a.busy = errors.Is(reply.Err, jsapi.ErrBusy)
	case jsapi.Is(reply.Err, jsapi.UnknownBatch), reply.Ack.Type == jsapi.GapAck:
		// After a commit that is still pending, the final ack can come later than this.
		a.gap = true
	case reply.Err != nil:
		m.hearFault(reply)
	case reply.Ack.Type == jsapi.FlowAck:
		a.acked = max(a.acked, reply.Ack.Seq)
	case a.final == nil:
		a.final = &reply.Ack
	}
}

func (m *Machine) hearFault(reply Reply) {
	a := &m.batch.answers
	if isFull(reply.Err) && !m.cfg.Replicated && !a.stopped() {
		a.acked = max(a.acked, reply.Ref.Seq-1) // such a stream deals with each message before the next
	}
	// A replicated stream's refusals overtake its acks, and each other.
	if a.fault == nil || reply.Ref.Seq <= a.faultAt {
		a.fault, a.faultAt = reply.Err, reply.Ref.Seq
	}
}

func isFull(err error) bool { return jsapi.Is(err, jsapi.AccountFull, jsapi.ServerFull) }

// claimed is how many of the batch's messages the stream says that it has, and where it stored the last, if it says that too.
func (m *Machine) claimed() (count, targetSeq uint64) {
	b := m.batch
	a := &b.answers
	if b.id != b.copyBatch && a.gap { // the answer is about the earlier writer's messages
		return 0, 0
	}
	if !b.onTrial { // a duplicate is acked like any other
		count = a.acked
	}
	if a.final != nil && a.final.Count >= count {
		count = a.final.Count
		if !a.final.Duplicate {
			targetSeq = a.final.Seq
		}
	}
	if a.fault != nil && a.faultAt <= count {
		count, targetSeq = a.faultAt-1, 0
	}
	return min(count, b.sent), targetSeq
}

// settle confirms what the stream has claimed, unless that needs a probe first.
func (m *Machine) settle() {
	count, targetSeq := m.claimed()
	switch {
	case count <= m.batch.confirmed:
	case m.needsProbe(count, targetSeq):
		m.probe(count)
	default:
		m.confirmBatch(count, targetSeq)
	}
}

// confirmBatch confirms the batch's first count messages, of which the last is at targetSeq if that is not 0.
func (m *Machine) confirmBatch(count, targetSeq uint64) {
	b := m.batch
	n := int(count - b.confirmed)
	if targetSeq > 0 {
		m.fence.stored(targetSeq, b.exclusive || count > 1)
	} else if !m.maySkip(n) { // each took a sequence
		m.fence.lastCopyAt += uint64(n)
	}
	b.confirmed, b.onTrial = count, false
	m.tuning.inFlight = min(m.tuning.inFlight+n/16+1, MaxInFlight)
	m.confirm(n, b.copyBatch)
}

// maySkip reports whether the stream may have skipped any of the oldest n messages as a duplicate.
func (m *Machine) maySkip(n int) bool {
	if m.batch.confirmed == 0 && m.batch.firstHasID {
		return true
	}
	for _, item := range m.items[:n] {
		if item.HasID {
			return true
		}
	}
	return false
}

// conclude goes on after a batch that is over.
func (m *Machine) conclude() {
	b := m.batch
	a := &b.answers
	busy := errors.Is(a.fault, jsapi.ErrBusy)
	if busy {
		m.fence.shared = true
		m.narrow(4) // the stream's queue is shared, perhaps among many
	} else if a.gap && a.fault == nil && b.inFlight() > 0 {
		m.narrow(2)
	}
	m.batch = nil
	m.deadline = NextIdleCheck(m.now)

	faultIsOldests := a.faultAt == b.confirmed+1 && len(m.items) > 0
	switch {
	case b.inFlight() == 0 && a.final != nil && !a.gap:
		m.concludeWhole(b)
	case b.id != b.copyBatch && a.gap && a.fault == nil:
		m.fail(ErrRevived)
	case isFull(a.fault) && !m.cfg.Replicated && faultIsOldests && b.inFlight() > 1:
		// Such a stream checks for room twice. If the room went in between, the batch stayed open.
		m.do(Broken{b.copyBatch})
		m.fail(a.fault)
	case jsapi.Is(a.fault, jsapi.IDInFlight) && m.tries.waited < maxWaits:
		m.pause()
	case busy && b.confirmed > 0 && faultIsOldests && a.final != nil:
		// It is known what was stored, so the next batch goes on from there at once.
	case faultIsOldests && (a.final != nil || a.faultAt == 1):
		m.retry(a.fault)
	case a.fault != nil:
		m.fail(a.fault)
	default:
		m.fail(ErrEnded)
	}
}

// concludeWhole follows a batch that the stream took in full.
func (m *Machine) concludeWhole(b *batch) {
	m.tuning.timeout = minTimeout
	final := b.answers.final
	storedNothing := final.Duplicate || final.Seq == 0
	if storedNothing {
		m.fence.shared = true // another writer was first
	}
	m.afterRepeat = storedNothing && m.cfg.Diverges
	// Where every copy has its id, a revived batch repeats nothing. Insisting would send all that the stream has already one at a time.
	if !storedNothing || m.cfg.EveryID {
		m.fence.inherited = ""
	}
}
