package jetstream

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// The operations of a fast batch, as they stand in a reply subject.
const (
	opStart  = '0'
	opAppend = '1'
	opCommit = '2' // store this message, then end
	opEnd    = '3' // end, storing nothing more
	opPing   = '4'
)

// beyond is a sequence that no batch reaches. A ping with it is a gap, which ends the batch.
const beyond = 1 << 62

// batch speaks the fast-ingest protocol, in gap mode "fail": the server stores
// its messages in order, and ends it at the first that is missing or refused.
// All control is in reply subjects, <inbox>.<id>.<ack every>.fail.<seq>.<op>.$FI.
type batch struct {
	conn    *natsconn.Conn
	id      string
	sub     *nats.Subscription
	unhear  func()
	changed wake.Signal

	reply   []byte
	prefix  int
	strings stringSlab
	// sent counts the messages, and subject is the last one's: a control message needs one too.
	sent    uint64
	subject string

	mu      sync.Mutex
	answers answers
}

// answers is all that the server has said about a batch.
type answers struct {
	// acked messages are stored.
	acked uint64
	// fault is why the message faultAt was not.
	fault   error
	faultAt uint64
	gap     bool
	// final is the last word on what was stored, and unknown says that there will be none.
	final   *pubAck
	unknown bool
	// endRefused says that the stream had no room for the request to end the batch.
	endRefused bool
	// gapIsFinal is for an unreplicated stream. That has stored all that it will by the time it reports
	// a gap, and never gives a final answer if the last message failed to be stored.
	gapIsFinal bool
	// denied is a subject that somebody on this connection may not publish to.
	denied *natsconn.DeniedError
	// heard counts the replies.
	heard uint64
}

func (a *answers) over() bool {
	return a.final != nil || a.unknown || a.faultAt == 1 || a.gap && a.gapIsFinal
}

func (a *answers) stopped() bool { return a.over() || a.gap || a.fault != nil }

func openBatch(conn *natsconn.Conn, id string, ackEvery int, changed wake.Signal) (*batch, error) {
	b := &batch{conn: conn, id: id, changed: changed}
	inbox := conn.Inbox() + "." + id + "."
	b.reply = []byte(inbox + strconv.Itoa(ackEvery) + ".fail.")
	b.prefix = len(b.reply)

	var err error
	if b.sub, err = conn.Subscribe(inbox+">", b.hear); err != nil {
		return nil, err
	}
	b.unhear = conn.OnDenied(func(err *natsconn.DeniedError) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.answers.denied = err
		b.changed.Raise()
	})
	return b, b.sub.SetPendingLimits(-1, -1)
}

func (b *batch) close() {
	b.unhear()
	_ = b.sub.Unsubscribe() // fails only on a lost connection
}

// send adds a message to the batch; with last, as the one that commits it.
func (b *batch) send(out *nats.Msg, last bool) error {
	op := byte(opAppend)
	if last {
		op = opCommit
	} else if b.sent == 0 {
		op = opStart
	}
	b.sent, b.subject = b.sent+1, out.Subject
	return b.publish(out, b.sent, op)
}

func (b *batch) control(seq uint64, op byte) error {
	return b.publish(&nats.Msg{Subject: b.subject}, seq, op)
}

func (b *batch) publish(out *nats.Msg, seq uint64, op byte) error {
	b.reply = strconv.AppendUint(b.reply[:b.prefix], seq, 10)
	b.reply = append(b.reply, '.', op, '.', '$', 'F', 'I')
	out.Reply = b.strings.of(b.reply)
	if err := b.conn.PublishMsg(out); err != nil {
		return cmp.Or(b.conn.Err(), err)
	}
	return nil
}

func (b *batch) state() answers {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.answers
}

func (b *batch) hear(reply *nats.Msg) {
	ack, err := parseAck(reply)
	_, fromServer := errors.AsType[*jsapi.Error](err)
	if err != nil && !fromServer && reply.Header == nil {
		return // an application that answers every request on the subject
	}
	defer b.changed.Raise()
	b.mu.Lock()
	defer b.mu.Unlock()
	a := &b.answers
	a.heard++
	switch {
	case jsapi.Is(err, jsapi.UnknownBatch):
		// After a commit that is still pending, the final answer can come later than this.
		a.gap, a.unknown = true, a.unknown || answeredSeq(reply.Subject) == beyond
	case err != nil:
		// A replicated stream's refusals overtake its acks, and each other.
		if at := answeredSeq(reply.Subject); a.fault == nil || at <= a.faultAt {
			a.fault, a.faultAt = err, at
		}
		if answeredSeq(reply.Subject) == beyond {
			a.endRefused = errors.Is(err, errBusy)
			a.unknown = a.unknown || !a.endRefused
		}
	case ack.Type == "ack":
		a.acked = max(a.acked, ack.Seq)
	case ack.Type == "gap":
		a.gap = true
	case a.final == nil:
		a.final = &ack
	}
}

// answeredSeq is the batch sequence in a reply subject.
func answeredSeq(subject string) uint64 {
	subject = subject[:max(len(subject)-len(".0.$FI"), 0)]
	seq, _ := strconv.ParseUint(subject[strings.LastIndexByte(subject, '.')+1:], 10, 64)
	return seq
}

// errSilent is a batch's own time-out.
var errSilent = errors.New("no answer")

// awaitEnd waits until the server has had its last word. With force, or once the
// batch has gone wrong, it ends the batch: that stores nothing more.
func (b *batch) awaitEnd(ctx context.Context, force bool, patience time.Duration) (answers, error) {
	// The final answer goes to whoever sent the last message, so a stranger's batch has to be asked again.
	again := time.NewTicker(200 * time.Millisecond)
	defer again.Stop()
	var acked uint64
	deadline, asked := time.Now().Add(patience), false
	for {
		a := b.state()
		switch {
		case a.over():
			return a, nil
		case a.denied != nil && a.denied.Subject == b.subject:
			return a, a.denied
		case a.acked != acked:
			acked, deadline = a.acked, time.Now().Add(patience)
		case time.Now().After(deadline):
			return a, errSilent
		}
		if !asked && (force || a.stopped()) {
			b.mu.Lock()
			asked, b.answers.endRefused = true, false
			b.mu.Unlock()
			if b.control(beyond, opPing) != nil {
				return a, b.conn.Err()
			}
		}
		select {
		case <-b.changed:
		case <-again.C:
			if force && a.gap || a.endRefused {
				asked = false
			}
		case <-b.conn.Lost():
			return a, b.conn.Err()
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
}
