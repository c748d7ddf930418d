package ingest

import (
	"cmp"
	"slices"
	"time"
)

// Acks do not cover a batch's last few messages. Those are looked up once nothing has moved
// for tailDelay, and searched for when that has not helped for tailTimeout.
const (
	tailDelay   = 25 * time.Millisecond
	tailTimeout = time.Second
)

// tail is what a batch looked like at the last tick.
type tail struct {
	sent, heard uint64
	looking     bool
	// pinged says that an idle batch has been asked for a sign of life.
	pinged bool
}

func (m *Machine) tickBatch() {
	b := m.batch
	answered := b.answers.heard != b.tail.heard
	still := b.sent == b.tail.sent && !answered
	b.tail.sent, b.tail.heard = b.sent, b.answers.heard
	if b.inFlight() == 0 && !b.ending {
		m.keepOpen(answered)
		return
	}

	b.tail.pinged = false
	m.deadline = m.now.Add(tailDelay)
	if b.answers.busy {
		b.answers.busy, b.answers.askedToEnd = false, false
	}
	if b.probes.again && m.awaitsProbe() {
		b.probes.again = false
		m.sendProbe()
	}
	if !b.ending && !b.tail.looking {
		m.chaseTail(still)
	}
	if b.ending { // until then a look is under way or due, and has a timeout of its own
		m.watchSilence()
	}
}

// keepOpen pings a batch that has nothing to do.
func (m *Machine) keepOpen(answered bool) {
	b := m.batch
	switch {
	case b.tail.pinged && !answered:
		m.deadline = m.now.Add(beat)
		m.watchSilence()
		return
	case m.now.Sub(m.silence.since) >= idleInterval:
		b.tail.pinged = true
		m.silence.progress(m.now)
		m.do(Control{b.ref(b.sent, Ping)})
	default:
		b.tail.pinged = false
	}
	m.deadline = NextIdleCheck(m.silence.since)
}

// chaseTail finds out about messages that no ack has covered. still says that nothing has moved since the last tick.
func (m *Machine) chaseTail(still bool) {
	b := m.batch
	overdue := m.now.Sub(m.silence.since) > tailTimeout
	switch {
	case !still && !overdue && !b.onTrial:
	case !m.cfg.Sequenced && (!m.cfg.Fenced || !m.cfg.Readable):
		b.ending = true // there is nothing to look for, or it may be gone at once
	default:
		b.tail.looking = true
		m.do(Look{
			Batch:  b.copyBatch,
			After:  max(m.fence.lastCopyAt, m.fence.checkedTo),
			Search: overdue || b.onTrial,
			Behind: b.onTrial && !b.exclusive,
		})
	}
}

// looked confirms what a look has found, or ends a batch that looking does not help.
func (m *Machine) looked(found Looked) {
	b := m.batch
	if b == nil || found.Batch != b.copyBatch {
		return
	}
	b.tail.looking = false
	if found.Err != nil {
		m.fail(found.Err)
		return
	}
	i, isInFlight := slices.BinarySearchFunc(m.items[:b.inFlight()], found, func(item Item, found Looked) int {
		return cmp.Or(cmp.Compare(item.Seq, found.Seq), cmp.Compare(item.Part, found.Part))
	})
	count := b.confirmed + uint64(i) + 1
	isBeforeFault := b.answers.fault == nil || count < b.answers.faultAt
	switch {
	case found.TargetSeq > 0 && isInFlight && isBeforeFault:
		b.exclusive = b.exclusive || b.onTrial
		m.confirmBatch(count, found.TargetSeq)
	case b.onTrial && m.cfg.EveryID:
		b.onTrial = false // it may have been replaced already, and the ids keep the rest from being repeated
	case found.Searched && b.inFlight() > 0 && (b.onTrial || m.now.Sub(m.silence.since) > tailTimeout):
		b.ending = true
	}
}
