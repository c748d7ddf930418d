package ingest

// A stream skips a duplicate without checking its precondition. So where writers diverge, a batch
// goes on only if its first message is stored, and a run of repeats would take a batch each.
// A sieve clears the run at once. It is a batch whose every message expects [Impossible]:
// the stream acks the duplicates, refuses the first message that is new, and stores nothing.

func sieveGuard() Guard { return Guard{Precondition: Precondition{OfStream, Impossible}} }

func fitsSieve(item Item) bool {
	return !item.Solo && !item.Bare && int(item.Spare) >= sieveGuard().Precondition.size()
}

// openSieve sends the oldest messages as a sieve, and ends it.
func (m *Machine) openSieve() {
	id := batchID(m.cfg.BatchPrefix, m.writes)
	b := &batch{id: id, copyBatch: id, ackEvery: maxAckEvery, firstHasID: true, ending: true}
	for bytes := 0; int(b.sent) < min(len(m.items), m.tuning.inFlight) && bytes < sendBytes && fitsSieve(m.items[b.sent]); b.sent++ {
		bytes += int(m.items[b.sent].Size)
	}
	m.batch, m.afterRepeat = b, false
	m.do(Send{Count: int(b.sent), Ref: b.ref(1, Open), CopyBatch: id, Guard: sieveGuard(), GuardsAll: true})
	m.deadline = m.now.Add(tailDelay)
	m.advanceBatch()
}
