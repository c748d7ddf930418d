package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
)

const (
	// The server is asked to ack about every ackBytes, or every maxAckEvery messages.
	ackBytes    = 512 << 10
	maxAckEvery = 128
	// sendBytes go out between two looks at the server's answers.
	sendBytes = 256 << 10
)

// run is the life of one batch. Message n of it is pending[n-confirmed-1].
type run struct {
	*writer
	*batch
	ackEvery  int
	confirmed uint64
	// guarded says that no rival's copy can be before the first message, once that is stored.
	guarded bool
	// marked is the batch id that the copies carry.
	marked string
	// ending says that no more will be sent, and committed that the server knows.
	ending, committed bool
	bareLast          bool
	// onTrial holds the rest back until the first message has been read back.
	onTrial bool

	// mostInFlight is the most messages that were unconfirmed at once.
	mostInFlight             int
	sampleCount, sampleBytes int
	// progress is when something was last confirmed, or was first sent after a pause.
	progress time.Time
	watch    watch
	tail     chan tailResult // not nil while the tail is being looked up
}

// writeBatch opens a batch with the oldest pending message, and keeps it open for as long as it can.
// Opening the next before the last is confirmed could store a gap.
func (w *writer) writeBatch(ctx context.Context, g guard) error {
	r := &run{writer: w, marked: w.newBatchID(), progress: time.Now()}
	// The server drops a duplicate before it looks at the guard, and goes on with the batch.
	r.onTrial = g.byID || w.marks() && w.env.Flow.KeepMsgID && w.pending[0].Header.Get(nats.MsgIdHdr) != ""
	if w.typicalSize == 0 {
		w.typicalSize = w.pending[0].Size()
	}
	r.ackEvery = ackEvery(w.typicalSize)
	var err error
	if r.batch, err = openBatch(w.stream.Conn, cmp.Or(w.fence.inherited, r.marked), r.ackEvery, w.wake); err != nil {
		return err
	}
	defer r.close()
	w.encoder.useBatch(r.marked)

	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if cancel(); r.tail != nil {
			<-r.tail
		}
	}()
	if err := r.sendFirst(g); err != nil {
		return err
	}
	if err := r.pump(ctx); err != nil {
		return err
	}
	return r.finish(ctx)
}

func ackEvery(size int) int { return min(max(ackBytes/max(size, 1), 1), maxAckEvery) }

func (r *run) sendFirst(g guard) error {
	out, bare, err := r.encoder.encode(r.pending[0])
	if err != nil {
		return err
	}
	r.guarded = g.addTo(r.encoder)
	if g.byID && out.Header.Get(nats.MsgIdHdr) == "" {
		r.encoder.addHeader(nats.MsgIdHdr, r.stableID())
	}
	return r.sendCopy(out, bare, r.fence.inherited != "")
}

// sendCopy commits the batch with a bare copy: only the final answer can tell where that was stored.
func (r *run) sendCopy(out *nats.Msg, bare, last bool) error {
	if last = last || bare; last {
		r.ending, r.committed, r.bareLast = true, true, bare
	}
	return r.send(out, last)
}

// pump sends and confirms until the batch has to end.
func (r *run) pump(ctx context.Context) error {
	r.watch.timer = time.NewTimer(tailDelay)
	defer r.watch.timer.Stop()
	for !r.ending {
		a := r.state()
		if r.confirmAcked(a); a.stopped() || r.collect() {
			return nil
		}
		if a.denied != nil && slices.ContainsFunc(r.inFlightMessages(), func(m *connector.Message) bool { return m.Subject == a.denied.Subject }) {
			return a.denied
		}
		before := r.sent
		if err := r.sendMore(); err != nil {
			return err
		}
		if r.sent > before {
			if r.watch.rouse(); len(r.tail) == 0 {
				continue
			}
		}
		if err := r.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// wait deals with the next thing that happens, unless the batch is about to end.
func (r *run) wait(ctx context.Context) error {
	if r.ending {
		return nil
	}
	select {
	case <-r.wake:
		return nil
	case result := <-r.tail:
		return r.useTail(result)
	case <-r.watch.timer.C:
		return r.tick(ctx)
	case <-r.conn.Lost():
		return r.conn.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *run) inFlightMessages() []*connector.Message { return r.pending[:r.sent-r.confirmed] }

// sendMore sends a stretch of what is pending.
func (r *run) sendMore() error {
	limit := min(len(r.pending), r.inFlight)
	if r.onTrial {
		return nil
	}
	if r.sent == r.confirmed && limit > 0 {
		r.progress = time.Now()
	}
	for next, bytes := int(r.sent-r.confirmed), 0; next < limit && bytes < sendBytes && !r.ending; next++ {
		m := r.pending[next]
		out, bare, err := r.encoder.encode(m)
		if err != nil || r.mayHaveComeBack(m) { // it is dealt with when all before it are stored
			r.ending = true
			return nil
		}
		if err := r.sendCopy(out, bare, false); err != nil {
			return err
		}
		bytes += len(m.Data) + connector.Overhead
		r.mostInFlight = max(r.mostInFlight, next+1)
		r.sample(len(m.Data) + connector.Overhead)
	}
	return nil
}

// sample ends a batch whose acks no longer suit the size of its messages, since it cannot be told anew.
func (r *run) sample(size int) {
	r.sampleCount, r.sampleBytes = r.sampleCount+1, r.sampleBytes+size
	if r.sampleCount < 4096 && r.sampleBytes < 16<<20 {
		return
	}
	r.typicalSize, r.sampleCount, r.sampleBytes = r.sampleBytes/r.sampleCount, 0, 0
	if ideal := ackEvery(r.typicalSize); ideal >= 16*r.ackEvery || 16*ideal <= r.ackEvery {
		r.ending = true
	}
}

// confirmAcked confirms what flow control has acked. That names no stream
// sequence, but each message took one, unless it could be dropped as a duplicate.
func (r *run) confirmAcked(a answers) {
	if r.onTrial { // a duplicate is acked like any other
		return
	}
	before, after := r.confirmed, r.anchor.After
	if r.confirmUpTo(a, a.acked, 0); r.marks() && !r.env.Flow.KeepMsgID {
		r.anchor.After = after + r.confirmed - before
	}
}

// confirmUpTo confirms the batch's first count messages, of which the last is at seq if that is known.
func (r *run) confirmUpTo(a answers, count, seq uint64) {
	if a.fault != nil && a.faultAt <= count {
		count, seq = max(a.faultAt, 1)-1, 0
	}
	if count = min(count, r.sent); count <= r.confirmed {
		return
	}
	n := int(count - r.confirmed)
	r.confirm(stored{count: n, seq: seq, batch: r.marked, bare: r.bareLast && count == r.sent})
	if seq > 0 {
		r.fence.passed(seq, r.guarded || count > 1)
	}
	r.confirmed, r.progress, r.onTrial = count, time.Now(), false
	r.inFlight = min(r.inFlight+n/16+1, maxInFlight)
}

// finish ends the batch, and confirms what the server says that it holds.
func (r *run) finish(ctx context.Context) error {
	if a := r.state(); !r.committed && !a.stopped() {
		if err := r.control(r.sent+1, opEnd); err != nil {
			return err
		}
	}
	a, err := r.awaitEnd(ctx, false, r.patience)
	if err := r.stepOverHole(ctx, a); err != nil {
		return err
	}
	if r.onTrial && !r.committed && a.final != nil && a.final.Seq == 0 && !a.gap && !r.unreplicated() {
		// It was skipped as a duplicate, perhaps of a write that is only proposed. The answer to a commit tells which.
		r.fence.inherited = r.batch.id
		return nil
	}
	if r.fence.inherited != "" && a.gap && a.fault == nil {
		// The answer is about the old writer's messages, not about ours.
		return fmt.Errorf("%w: a new leader of stream %s revived its batch", connector.ErrRival, r.stream.Name)
	}
	switch r.confirmAcked(a); {
	case a.final != nil && a.final.Duplicate:
		r.fence.contended = true
		r.confirmUpTo(a, a.final.Count, 0)
	case a.final != nil:
		r.confirmUpTo(a, a.final.Count, a.final.Seq)
	}
	if errors.Is(a.fault, errBusy) {
		r.fence.contended = true
		r.divideInFlight(4) // the queue is shared, perhaps among many
	} else if a.gap && a.fault == nil && r.confirmed < r.sent {
		r.divideInFlight(2)
	}

	switch {
	case r.confirmed == r.sent && a.final != nil && !a.gap:
		if r.patience = minPatience; !a.final.Duplicate {
			r.fence.inherited = ""
		}
		return nil
	case a.fault != nil && a.faultAt == r.confirmed+1 && (a.final != nil || a.faultAt == 1):
		return a.fault // exactly the oldest pending message's
	case a.fault != nil:
		// It may be a later message's, so it must not be taken for a refusal of the oldest.
		return errors.New(a.fault.Error())
	case errors.Is(err, errSilent):
		r.divideInFlight(2)
		return r.silent()
	case err != nil:
		return err
	}
	return fmt.Errorf("stream %s ended the batch: it changed its leader, lost a message on the way, or has another writer of this flow", r.stream.Name)
}

// divideInFlight sends less at once from now on.
func (r *run) divideInFlight(by int) {
	if r.mostInFlight > 0 { // a first message alone says nothing of how many are too many
		r.inFlight = max(min(r.inFlight, r.mostInFlight)/by, minInFlight)
	}
}
