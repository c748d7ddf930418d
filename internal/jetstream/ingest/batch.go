package ingest

const (
	// The stream is asked to ack about every ackBytes, or every maxAckEvery messages.
	ackBytes    = 512 << 10
	maxAckEvery = 128
	// sendBytes go out between two looks at the stream's answers.
	sendBytes = 256 << 10
	// The size of messages is judged after so many of them, or so many bytes.
	sampleCount, sampleBytes = 4096, 4 << 20
)

// batch is one fast batch. Its message n is items[n-confirmed-1].
type batch struct {
	// id is the batch's on the wire. It differs from copyBatch, which the copies name, if the batch is inherited.
	id, copyBatch   string
	ackEvery        int
	sent, confirmed uint64

	// firstHasID says that the first message may be skipped as a duplicate, in which case its precondition is not checked.
	firstHasID bool
	// onTrial holds the rest back until the first message has been read back.
	onTrial bool
	// exclusive says that no competing copy can be before the first message, once that is stored.
	exclusive bool
	// ending says that no more will be sent, and committed that the stream has been told.
	ending, committed bool

	answers answers
	tail    tail
	probes  probes

	// mostInFlight is the most messages that were unconfirmed at once.
	mostInFlight int
	// isStartingSmall says that it has sent only the few that go first where others write.
	isStartingSmall       bool
	sampled, sampledBytes int
}

func (b *batch) ref(seq uint64, op Op) Ref {
	return Ref{Batch: b.id, AckEvery: b.ackEvery, Seq: seq, Op: op}
}

func (b *batch) inFlight() int { return int(b.sent - b.confirmed) }

func ackEvery(size int) int { return min(max(ackBytes/max(size, 1), 1), maxAckEvery) }

func (m *Machine) openBatch(guard Guard) {
	first := m.items[0]
	if m.typicalSize == 0 {
		m.typicalSize = int(first.Size)
	}
	b := &batch{copyBatch: batchID(m.cfg.BatchPrefix, m.writes), ackEvery: ackEvery(m.typicalSize), sent: 1}
	b.id = b.copyBatch
	b.exclusive = isExclusive(guard, first)
	guard.ID = guard.ID && int(first.Spare) >= guard.Precondition.size()+m.cfg.IDSize
	b.firstHasID = first.HasID || guard.ID
	b.onTrial = m.cfg.Fenced && m.cfg.Readable && (b.firstHasID || !b.exclusive)
	if m.fence.inherited != "" {
		b.id = m.fence.inherited
	}
	// Only a final ack can tell where a bare copy was stored.
	b.committed = first.Bare || m.fence.inherited != "" || first.HasID && m.cfg.CommitsEach()
	b.ending = b.committed

	m.batch = b
	m.do(Send{Count: 1, Ref: b.ref(1, Open), Commit: b.committed, CopyBatch: b.copyBatch, Guard: guard})
	m.deadline = m.now.Add(tailDelay)
	m.advanceBatch()
}

// advanceBatch confirms what the stream has stored, and then sends, ends or concludes.
func (m *Machine) advanceBatch() {
	b := m.batch
	m.settle()
	switch {
	case b.answers.over():
		if !m.awaitsProbe() {
			m.conclude()
		}
		return
	case b.answers.stopped():
		m.askToEnd()
		return
	case m.closing:
		b.ending = true
	case m.hasMoreToSend():
		m.sendMore()
	}
	if m.lastQueued && b.inFlight() == len(m.items) {
		b.ending = true
	}
	if b.ending && !b.committed {
		b.committed = true
		m.noteSending()
		m.do(Control{b.ref(b.sent+1, End)})
	}
}

func (m *Machine) hasMoreToSend() bool {
	b := m.batch
	return b != nil && !b.ending && !b.onTrial && !b.answers.stopped() && b.inFlight() < m.mayBeInFlight()
}

// mayBeInFlight is how many of the queue's messages the batch may have sent. Where others write, it starts small: a first
// message is often refused there, and all that was sent behind it would take the room in the stream's queue for nothing.
func (m *Machine) mayBeInFlight() int {
	const growth = 3
	b, most := m.batch, min(len(m.items), m.tuning.inFlight)
	if !m.fence.shared {
		return most
	}
	return min(most, 4*b.ackEvery+growth*int(b.confirmed))
}

// sendMore sends a stretch of the queue.
func (m *Machine) sendMore() {
	b := m.batch
	send := Send{Index: b.inFlight(), Ref: b.ref(b.sent+1, Append), CopyBatch: b.copyBatch}
	bytes := 0
	for _, item := range m.items[send.Index:m.mayBeInFlight()] {
		// A bare copy behind a message that the stream left out would not show that.
		if item.Solo || item.Chained || item.Bare || item.HasID && m.cfg.CommitsEach() {
			b.ending = true
			break
		}
		send.Count++
		bytes += int(item.Size)
		if bytes >= sendBytes {
			break
		}
	}
	if send.Count == 0 {
		return
	}
	m.noteSending()
	b.sent += uint64(send.Count)
	b.mostInFlight = max(b.mostInFlight, b.inFlight())
	b.isStartingSmall = m.fence.shared && b.confirmed == 0
	m.do(send)
	m.sample(send.Count, bytes)
}

// noteSending is called before the batch puts more on the link.
func (m *Machine) noteSending() {
	if m.batch.inFlight() == 0 {
		m.silence.progress(m.now)
		m.deadline = m.now.Add(tailDelay)
	}
	m.silence.sent()
}

// sample ends a batch whose acks no longer suit the size of its messages, since the stream cannot be told anew.
func (m *Machine) sample(count, bytes int) {
	b := m.batch
	b.sampled += count
	b.sampledBytes += bytes
	if b.sampled < sampleCount && b.sampledBytes < sampleBytes {
		return
	}
	m.typicalSize = b.sampledBytes / b.sampled
	b.sampled, b.sampledBytes = 0, 0
	if ideal := ackEvery(m.typicalSize); ideal >= 16*b.ackEvery || 16*ideal <= b.ackEvery {
		b.ending = true
	}
}

// askToEnd makes sure of a last word on a batch that has gone wrong.
func (m *Machine) askToEnd() {
	b := m.batch
	b.ending = true
	if !b.answers.askedToEnd {
		b.answers.askedToEnd = true
		m.noteSending()
		m.do(Control{EndRequest(b.id)})
	}
}

// narrow sends less at once from now on.
func (m *Machine) narrow(by int) {
	if b := m.batch; b != nil && b.mostInFlight > 0 && !b.isStartingSmall { // a small start says nothing of how many are too many
		m.tuning.inFlight = max(min(m.tuning.inFlight, b.mostInFlight)/by, minInFlight)
	}
}
