package jetstream

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// acker acknowledges what was read through the durable, once it is committed.
type acker struct {
	conn        *natsconn.Conn
	observer    Observer
	inbox       string
	unsubscribe func()
	due         wake.Signal
	// confirmed is how many of the counted acknowledgements the server is known to have.
	confirmed atomic.Uint64

	// These belong to whoever sends: how many were counted, and the subject of the last.
	counted uint64
	last    string

	mu        sync.Mutex
	owed      []owedAck
	committed uint64
}

type owedAck struct {
	connector.Position
	counts bool
}

func newAcker(conn *natsconn.Conn, observer Observer) (_ *acker, err error) {
	a := &acker{conn: conn, observer: observer, inbox: conn.Inbox() + ".", due: wake.New()}
	a.unsubscribe, err = conn.SubscribeRaw(a.inbox+"*", func(reply *natsconn.Delivery) {
		count, err := strconv.ParseUint(string(reply.Subject[bytes.LastIndexByte(reply.Subject, '.')+1:]), 10, 64)
		if err == nil && len(reply.Header) == 0 { // a status would say that nobody listens
			a.confirmed.Store(count)
		}
	})
	return a, err
}

// owe notes the acks that msgs will need.
func (a *acker) owe(msgs []connector.Message, count bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range msgs {
		if m := &msgs[i]; m.Kind != connector.Marker {
			a.owed = append(a.owed, owedAck{m.Position, count})
		}
	}
}

// commit makes the acks up to seq due.
func (a *acker) commit(seq uint64) {
	a.mu.Lock()
	a.committed = seq
	a.mu.Unlock()
	a.due.Raise()
}

// run sends acks as they fall due.
func (a *acker) run(ctx context.Context) error {
	for {
		select {
		case <-a.due:
			if err := a.send(); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// send sends the acks that are due. The last asks for an answer, which speaks for all.
func (a *acker) send() error {
	a.mu.Lock()
	n := 0
	for n < len(a.owed) && a.owed[n].Seq <= a.committed {
		n++
	}
	due := a.owed[:n]
	a.owed = a.owed[n:]
	a.mu.Unlock()

	frames := a.conn.Frames()
	for i, ack := range due {
		if ack.counts {
			a.counted++
		}
		var reply []byte
		if i == n-1 {
			reply = strconv.AppendUint([]byte(a.inbox), a.counted, 10)
		}
		frames.Publish(ack.Token, reply, nil, nil)
		a.last = ack.Token
	}
	clear(due)
	return a.failed(frames.Send())
}

// close sends what is due, and waits until the server has it.
func (a *acker) close(ctx context.Context) error {
	defer a.unsubscribe()
	if err := a.send(); err != nil || a.last == "" {
		return err
	}
	_, err := a.conn.Ask(ctx, a.last, nil)
	return a.failed(err)
}

func (a *acker) failed(err error) error {
	if err == nil {
		return nil
	}
	a.observer.AckFailed()
	return fmt.Errorf("acknowledging: %w", err)
}
