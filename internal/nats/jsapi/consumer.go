package jsapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// Consumer asks for a consumer's configuration and state. It gives nil if there is none.
func (s Stream) Consumer(ctx context.Context, name string) (*jetstream.ConsumerInfo, error) {
	info, err := call[jetstream.ConsumerInfo](ctx, s.Conn, "CONSUMER.INFO."+s.Name+"."+name, nil)
	if Is(err, consumerNotFound) {
		return nil, nil
	}
	return info, err
}

// ErrIncomplete comes with a list that leaves out consumers whose servers did not answer.
var ErrIncomplete = errors.New("some consumers did not answer")

// Consumers lists the stream's consumers, over as many pages as that takes.
func (s Stream) Consumers(ctx context.Context) (all []*jetstream.ConsumerInfo, incomplete error) {
	for offset := 0; ; {
		page, err := call[struct {
			Total     int
			Consumers []*jetstream.ConsumerInfo
			Missing   []string
		}](ctx, s.Conn, "CONSUMER.LIST."+s.Name, map[string]int{"offset": offset})
		if err != nil {
			return nil, err
		}
		if len(page.Missing) > 0 {
			incomplete = fmt.Errorf("%w: %v", ErrIncomplete, page.Missing)
		}
		listed := len(page.Consumers) + len(page.Missing)
		if all, offset = append(all, page.Consumers...), offset+listed; offset >= page.Total || listed == 0 {
			return all, incomplete
		}
	}
}

// Filters gives the patterns that a consumer selects: at least one.
func Filters(c *jetstream.ConsumerInfo) []string {
	if len(c.Config.FilterSubjects) > 0 {
		return c.Config.FilterSubjects
	}
	return []string{cmp.Or(c.Config.FilterSubject, ">")}
}

// PutConsumer makes the consumer cfg.Name, or updates it.
func (s Stream) PutConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return s.putConsumer(ctx, cfg, "")
}

// UpdateConsumer changes the consumer cfg.Name, and fails if it is gone.
func (s Stream) UpdateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return s.putConsumer(ctx, cfg, "update")
}

func (s Stream) putConsumer(ctx context.Context, cfg jetstream.ConsumerConfig, action string) (*jetstream.ConsumerInfo, error) {
	request := struct {
		Stream string                   `json:"stream_name"`
		Config jetstream.ConsumerConfig `json:"config"`
		Action string                   `json:"action,omitempty"`
	}{s.Name, cfg, action}
	info, err := call[jetstream.ConsumerInfo](ctx, s.Conn, "CONSUMER.CREATE."+s.Name+"."+cfg.Name, request)
	// Where the stream or the account sets a lower limit, take that.
	switch {
	case Is(err, ackLimitTooHigh) && cfg.MaxAckPending != 0:
		cfg.MaxAckPending = 0
	case Is(err, lifetimeTooLong) && cfg.InactiveThreshold != 0:
		cfg.InactiveThreshold = 0
	default:
		return info, err
	}
	return s.putConsumer(ctx, cfg, action)
}

// DeleteConsumer removes a consumer, if there is one.
func (s Stream) DeleteConsumer(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, s.Conn, "CONSUMER.DELETE."+s.Name+"."+name, nil)
	if Is(err, consumerNotFound, StreamNotFound) {
		return nil
	}
	return err
}

// ResetConsumer makes seq a consumer's next message, or with 0 its oldest
// unacknowledged one, and returns that sequence. Deliveries count from 1 again.
// A server below [LevelBatches] does not answer.
func (s Stream) ResetConsumer(ctx context.Context, name string, seq uint64) (uint64, error) {
	reply, err := call[struct {
		Seq uint64 `json:"reset_seq"`
	}](ctx, s.Conn, "CONSUMER.RESET."+s.Name+"."+name, map[string]uint64{"seq": seq})
	if err != nil {
		return 0, err
	}
	return reply.Seq, nil
}
