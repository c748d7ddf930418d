package jetstream

import (
	"context"
	"fmt"
	"sync"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// acker acknowledges what was read through the durable, once it is committed.
type acker struct {
	conn     *natsconn.Conn
	observer Observer
	due      wake.Signal
	// last is the subject of the last ack that was sent.
	last string

	mu        sync.Mutex
	unacked   []connector.Position
	committed uint64
}

// owe notes the acks that msgs will need.
func (a *acker) owe(msgs []connector.Message) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range msgs {
		if m := &msgs[i]; m.Kind != connector.Marker {
			a.unacked = append(a.unacked, m.Position)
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
			if err := a.send(ctx, false); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// send sends the acks that are due. With wait, it waits until the server has the last.
func (a *acker) send(ctx context.Context, wait bool) (err error) {
	a.mu.Lock()
	n := 0
	for n < len(a.unacked) && a.unacked[n].Seq <= a.committed {
		n++
	}
	due := a.unacked[:n]
	a.unacked = a.unacked[n:]
	a.mu.Unlock()

	for i := 0; i < n && err == nil; i++ {
		a.last = due[i].Token
		err = a.conn.Publish(a.last, nil)
	}
	clear(due)
	if wait && err == nil && a.last != "" {
		_, err = a.conn.Ask(ctx, a.last, nil)
	}
	if err != nil {
		a.observer.AckFailed()
		return fmt.Errorf("acknowledging: %w", err)
	}
	return nil
}
