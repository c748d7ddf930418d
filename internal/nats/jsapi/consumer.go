package jsapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const batchLimitTooHigh jetstream.ErrorCode = 10125

// WholeConsumer is a consumer with its configuration as the server gave it, fields that nats.go does not know included.
type WholeConsumer struct {
	jetstream.ConsumerInfo
	RawConfig json.RawMessage
}

// UnmarshalJSON reads a consumer's info.
func (c *WholeConsumer) UnmarshalJSON(data []byte) error {
	info := struct {
		*jetstream.ConsumerInfo
		Config json.RawMessage `json:"config"`
	}{ConsumerInfo: &c.ConsumerInfo}
	if err := json.Unmarshal(data, &info); err != nil || info.Config == nil {
		return err
	}
	c.RawConfig = info.Config
	return json.Unmarshal(c.RawConfig, &c.Config)
}

// Consumer asks for a consumer's configuration and state. It gives nil if there is none.
func (s Stream) Consumer(ctx context.Context, name string) (*jetstream.ConsumerInfo, error) {
	return consumerInfo[jetstream.ConsumerInfo](ctx, s, name)
}

// WholeConsumer is [Stream.Consumer] with the raw configuration.
func (s Stream) WholeConsumer(ctx context.Context, name string) (*WholeConsumer, error) {
	return consumerInfo[WholeConsumer](ctx, s, name)
}

func consumerInfo[Info any](ctx context.Context, s Stream, name string) (*Info, error) {
	info, err := call[Info](ctx, s.Conn, "CONSUMER.INFO."+s.Name+"."+name, nil)
	if Is(err, consumerNotFound) {
		return nil, nil
	}
	return info, err
}

// TemporaryName is a new name for a consumer that sr reads through.
func TemporaryName() string { return "sr" + rand.Text()[:temporaryIDSize] }

const temporaryIDSize = 8

func isTemporaryName(name string) bool {
	id, ok := strings.CutPrefix(name, "sr")
	return ok && len(id) == temporaryIDSize && strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// ErrIncomplete comes with a list that leaves out consumers whose servers did not answer.
var ErrIncomplete = errors.New("some consumers did not answer")

// Consumers lists the stream's consumers, over as many pages as that takes.
func (s Stream) Consumers(ctx context.Context) ([]*jetstream.ConsumerInfo, error) {
	return listConsumers[jetstream.ConsumerInfo](ctx, s)
}

// WholeConsumers is [Stream.Consumers] with the raw configurations.
func (s Stream) WholeConsumers(ctx context.Context) ([]*WholeConsumer, error) {
	return listConsumers[WholeConsumer](ctx, s)
}

func listConsumers[Info any](ctx context.Context, s Stream) (all []*Info, incomplete error) {
	for offset := 0; ; {
		page, err := call[struct {
			Total     int
			Consumers []*Info
			Missing   []string
		}](ctx, s.Conn, "CONSUMER.LIST."+s.Name, map[string]int{"offset": offset})
		if err != nil {
			return nil, err
		}
		// A temporary consumer is missing while it is being made or deleted, and nobody needs to see it.
		if missing := slices.DeleteFunc(slices.Clone(page.Missing), isTemporaryName); len(missing) > 0 {
			incomplete = fmt.Errorf("%w: %v", ErrIncomplete, missing)
		}
		listed := len(page.Consumers) + len(page.Missing)
		all, offset = append(all, page.Consumers...), offset+listed
		if offset >= page.Total || listed == 0 {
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

// CreateConsumer makes the consumer cfg.Name, and fails if it exists with other settings.
func (s Stream) CreateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	return s.putConsumer(ctx, cfg, "create")
}

// UpdateConsumer changes the consumer cfg.Name, and fails if it is gone. It drops the server's description of the consumer,
// which after a restart or a restore shows the settings and the state that were loaded from disk, however old they are.
func (s Stream) UpdateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) error {
	_, err := s.putConsumer(ctx, cfg, "update")
	return err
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
	case Is(err, NoTier) && cfg.Replicas <= 1 && cfg.Durable == "":
		// The account is for replicated assets alone, and a temporary consumer has one replica unless it asks for more.
		stream, infoErr := s.Info(ctx)
		if infoErr != nil || stream.Config.Replicas <= 1 {
			return info, err
		}
		cfg.Replicas = stream.Config.Replicas
	case Is(err, ackLimitTooHigh) && cfg.MaxAckPending != 0:
		cfg.MaxAckPending = 0
	case Is(err, lifetimeTooLong) && cfg.InactiveThreshold != 0:
		cfg.InactiveThreshold = 0
	default:
		return info, err
	}
	return s.putConsumer(ctx, cfg, action)
}

// CreateWholeConsumer makes a consumer from the fields of its configuration. It never changes one that exists.
func (s Stream) CreateWholeConsumer(ctx context.Context, name string, fields map[string]any) (*WholeConsumer, error) {
	return s.putWholeConsumer(ctx, name, fields, "create")
}

// UpdateWholeConsumer is [Stream.UpdateConsumer] with the fields of a configuration.
func (s Stream) UpdateWholeConsumer(ctx context.Context, name string, fields map[string]any) error {
	_, err := s.putWholeConsumer(ctx, name, fields, "update")
	return err
}

func (s Stream) putWholeConsumer(ctx context.Context, name string, fields map[string]any, action string) (*WholeConsumer, error) {
	request := map[string]any{"stream_name": s.Name, "config": fields, "action": action}
	info, err := call[WholeConsumer](ctx, s.Conn, "CONSUMER.CREATE."+s.Name+"."+name, request)
	// Where the stream, the account or the server sets a lower limit, take that.
	var limited string
	switch {
	case Is(err, ackLimitTooHigh):
		limited = "max_ack_pending"
	case Is(err, lifetimeTooLong):
		limited = "inactive_threshold"
	case Is(err, batchLimitTooHigh):
		limited = "max_batch"
	case Is(err, NoTier):
		limited = "num_replicas"
	}
	if fields[limited] == nil {
		return info, err
	}
	fields = maps.Clone(fields)
	delete(fields, limited)
	return s.putWholeConsumer(ctx, name, fields, action)
}

// PauseConsumer stops a consumer's deliveries until a time. A server before 2.11 does not answer.
func (s Stream) PauseConsumer(ctx context.Context, name string, until time.Time) error {
	_, err := call[struct{}](ctx, s.Conn, "CONSUMER.PAUSE."+s.Name+"."+name, map[string]time.Time{"pause_until": until})
	return err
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
