package streamread

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Pull is one request to a pull consumer.
type Pull struct {
	Batch    int           `json:"batch"`
	MaxBytes int           `json:"max_bytes,omitempty"`
	Expires  time.Duration `json:"expires"`
	Group    string        `json:"group,omitempty"`
}

// Taken is a message that a consumer has delivered, and the subject that acknowledges it.
type Taken struct {
	Seq uint64
	Ack string
}

// Take sends one pull, and gives what it brought. Unlike a [Feed], it never asks for more.
func Take(ctx context.Context, stream jsapi.Stream, consumer string, pull Pull) ([]Taken, error) {
	const timeToArrive = 20 * time.Second
	type arrival struct {
		Taken
		status []byte
	}
	arrivals := make(chan arrival, pull.Batch+1)
	inbox := stream.Conn.Inbox()
	unsubscribe, err := stream.Conn.SubscribeRaw(inbox, func(d *natsconn.Delivery) {
		a := arrival{}
		if meta, ok := parseDelivery(d.Reply); ok {
			a.Taken = Taken{meta.seq, string(d.Reply)}
		} else {
			a.status = append(a.status, d.Header...)
		}
		select {
		case arrivals <- a:
		default:
		}
	})
	if err != nil {
		return nil, err
	}
	defer unsubscribe()

	subject := nextSubject(stream, consumer)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer time.AfterFunc(pull.Expires+timeToArrive, func() { fail(nats.ErrTimeout) }).Stop()
	defer stream.Conn.OnDenied(func(denial *natsconn.DeniedError) {
		if denial.Subject == subject {
			fail(denial)
		}
	})()
	request, _ := json.Marshal(pull) // numbers and a string
	if err := stream.Conn.PublishRequest(subject, inbox, request); err != nil {
		return nil, err
	}

	var taken []Taken
	for due := pull.Batch; len(taken) < due; {
		select {
		case a := <-arrivals:
			if a.Seq > 0 {
				taken = append(taken, a.Taken)
				continue
			}
			// In a cluster, the status that ends a pull can overtake its messages.
			unused, err := strconv.Atoi(header.Get(a.status, "Nats-Pending-Messages"))
			if err != nil {
				return nil, fmt.Errorf("the pull was answered with %q", a.status)
			}
			due = pull.Batch - unused
		case <-stream.Conn.Lost():
			return nil, stream.Conn.Err()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return taken, nil
}
