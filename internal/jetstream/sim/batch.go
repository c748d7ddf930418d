package sim

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// batchLifetime is how long a stream remembers a batch that it hears nothing of.
const batchLifetime = 10 * time.Second

// batch is a fast batch, as a stream keeps it.
type batch struct {
	// These count the batch's messages: those that have come, that are stored or skipped, and that have been acked.
	received, done, acked uint64
	// pending is how many are proposed.
	pending  int
	ackEvery uint64
	// storedAt is the stream's sequence of the last one stored, which is newest.
	storedAt  uint64
	newest    publish
	committed bool
	touched   time.Time
}

func batchKey(ref ingest.Ref) string {
	if ref.Probes == 0 {
		return ref.Batch
	}
	return ref.Batch + strconv.FormatUint(ref.Probes, 10)
}

func (in *intake) takeInBatch(p publish) {
	b := in.batchFor(p)
	if b == nil {
		p.refuse(refusal(jsapi.UnknownBatch))
		return
	}
	b.touched = in.clock.now
	switch op, seq := p.ref.Op, p.ref.Seq; {
	case op == ingest.Ping:
		in.ping(b, p)
	case b.committed:
	case seq != b.received+1:
		p.ack(jsapi.Ack{Type: jsapi.GapAck})
		in.commit(b, p)
	case op == ingest.End:
		b.skipAhead()
		in.commit(b, p)
	default:
		in.append(b, p)
	}
}

// batchFor gives p's batch, which a first message opens.
func (in *intake) batchFor(p publish) *batch {
	maps.DeleteFunc(in.batches, in.hasExpired)
	key := batchKey(p.ref)
	if in.batches[key] == nil && p.ref.Seq == 1 && p.ref.Op != ingest.Ping {
		b := &batch{ackEvery: uint64(p.ref.AckEvery)}
		if len(in.batches) > 0 {
			b.ackEvery = 1
		}
		in.batches[key] = b
	}
	return in.batches[key]
}

func (in *intake) hasExpired(_ string, b *batch) bool {
	return !b.committed && in.clock.now.Sub(b.touched) >= batchLifetime
}

func (in *intake) ping(b *batch, p publish) {
	if p.ref.Seq > b.received {
		p.ack(jsapi.Ack{Type: jsapi.GapAck})
		if in.commit(b, p) {
			return
		}
	}
	p.ack(jsapi.Ack{Type: jsapi.FlowAck, Seq: b.acked})
}

func (in *intake) append(b *batch, p publish) {
	b.received++
	b.committed = p.ref.Op == ingest.Commit
	if b.received == 1 && !b.committed {
		p.ack(jsapi.Ack{Type: jsapi.FlowAck}) // before any check
	}
	if earlier, isDuplicate := in.duplicate(p); isDuplicate { // its precondition is not checked
		in.skip(b, p, earlier)
		return
	}
	err := in.checkPrecondition(p)
	switch {
	case err == nil:
		b.pending++
		in.propose(p)
	case b.received == 1:
		delete(in.batches, batchKey(p.ref))
		p.refuse(err)
	default:
		p.refuse(err)
		b.received--
		b.skipAhead()
		in.commit(b, p)
	}
}

// skip passes over a message whose id is at sequence earlier, or is only proposed if that is 0.
func (in *intake) skip(b *batch, p publish, earlier uint64) {
	b.skipAhead()
	if b.pending == 0 {
		b.ackIfDue(p)
	}
	switch {
	case !b.committed:
	case b.received > 1:
		in.commit(b, p)
	case earlier == 0:
		delete(in.batches, batchKey(p.ref))
		p.refuse(refusal(jsapi.IDInFlight))
	default:
		delete(in.batches, batchKey(p.ref))
		p.ack(jsapi.Ack{Seq: earlier, Count: 1, Duplicate: true})
	}
}

// skipAhead counts all that has come as done, if none of it is still proposed.
func (b *batch) skipAhead() {
	if b.pending == 0 {
		b.done = b.received
	}
}

func (b *batch) ackIfDue(to publish) {
	if b.done < b.acked+b.ackEvery {
		return
	}
	b.acked += (b.done - b.acked) / b.ackEvery * b.ackEvery
	b.ackEvery = min(2*b.ackEvery, uint64(to.ref.AckEvery))
	to.ack(jsapi.Ack{Type: jsapi.FlowAck, Seq: b.acked})
}

// commit takes no more into a batch. If all that it took is done, it gives the final ack and reports true.
func (in *intake) commit(b *batch, to publish) bool {
	b.committed = true
	if b.done != b.received {
		return false
	}
	delete(in.batches, batchKey(to.ref))
	to.ack(jsapi.Ack{Seq: b.storedAt, Count: b.received})
	return true
}

func (in *intake) storedInBatch(p publish, seq uint64) {
	key := batchKey(p.ref)
	// Peers learn of a batch only from the messages that they store.
	if p.ref.Op == ingest.Commit {
		delete(in.followed, key)
	} else if in.isReplicated() {
		in.followed[key] = &batch{received: p.ref.Seq, done: p.ref.Seq, storedAt: seq, newest: p, touched: in.clock.now}
	}

	b := in.batches[key]
	if b == nil {
		return
	}
	b.pending--
	b.storedAt, b.done = seq, p.ref.Seq
	b.skipAhead()
	if b.committed && b.done == b.received {
		in.commit(b, p)
	} else {
		b.ackIfDue(p)
	}
}

// reviveBatches opens, under a new leader, every batch that it has followed.
func (in *intake) reviveBatches() {
	maps.DeleteFunc(in.followed, in.hasExpired)
	for _, key := range slices.Sorted(maps.Keys(in.followed)) {
		b := *in.followed[key]
		b.acked, b.ackEvery, b.touched = b.done, 1, in.clock.now
		if len(in.followed) == 1 {
			b.ackEvery = uint64(b.newest.ref.AckEvery)
		}
		in.batches[key] = &b
		b.newest.ack(jsapi.Ack{Type: jsapi.FlowAck, Seq: b.acked})
	}
}
