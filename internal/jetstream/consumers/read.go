package consumers

import (
	"context"
	"errors"
	"fmt"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// ErrUnfinished means that a consumer is still behind its place, and that the next call moves it further.
var ErrUnfinished = errors.New("it is still being moved")

// The answers to a delivery.
const (
	ack        = "+ACK"
	nak        = "-NAK"
	inProgress = "+WPI"
)

// read moves a consumer on by acknowledging its messages up to a sequence, except those that are spared.
// It counts them first, since a message that is delivered once too often cannot be taken back.
func (p *Placer) read(ctx context.Context, c *js.ConsumerInfo, through uint64, spared map[uint64]bool) error {
	if err := p.ackDelivered(ctx, c, through, spared); err != nil {
		return err
	}
	for delivered := c.Delivered.Stream; ; {
		due, err := p.countDue(ctx, c, delivered, through)
		if due == 0 || err != nil {
			return err
		}
		for due > 0 {
			batch := min(due, batchSize(&c.Config))
			if limit := c.Config.MaxAckPending; limit > 0 { // the spared ones stay pending
				batch = min(batch, limit-len(spared))
			}
			taken, err := p.pull(ctx, c, batch)
			if err != nil {
				return err
			}
			var acks []string
			for _, m := range taken {
				usesUpDeliveries := spared[m.Seq] && m.Seq <= delivered && c.Config.MaxDeliver > 0
				if m.Seq > through || usesUpDeliveries {
					return errOvertaken
				}
				delivered = max(delivered, m.Seq)
				if !spared[m.Seq] && c.Config.AckPolicy != js.AckNonePolicy {
					acks = append(acks, m.Ack)
				}
			}
			if err := p.answer(ctx, acks, ack); err != nil {
				return err
			}
			due -= len(taken)
			if due > 0 && !p.Until.IsZero() && time.Now().After(p.Until) {
				return ErrUnfinished
			}
		}
	}
}

// ackDelivered acknowledges what the consumer was given earlier, which it would otherwise deliver again first.
func (p *Placer) ackDelivered(ctx context.Context, c *js.ConsumerInfo, through uint64, spared map[uint64]bool) error {
	if c.NumAckPending == 0 {
		return nil
	}
	var acks []string
	err := p.eachSelected(ctx, c, durable.AckedThrough(c), min(through, c.Delivered.Stream), func(m *connector.Message) error {
		if !spared[m.Position.Seq] {
			acks = append(acks, p.ackSubject(c, m.Position.Seq))
		}
		return nil
	})
	if err != nil || len(acks) == 0 {
		return err
	}
	if c.Config.AckPolicy == js.AckAllPolicy {
		acks = acks[len(acks)-1:]
	}
	if err := p.mayWrite(ctx); err != nil {
		return err
	}
	return p.answer(ctx, acks, ack)
}

// ackSubject is for a message that was delivered to another client. The server finds it by
// its stream sequence, provided that the consumer sequence is above the ack floor.
func (p *Placer) ackSubject(c *js.ConsumerInfo, seq uint64) string {
	return fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", p.Stream.Name, c.Name, seq, c.AckFloor.Consumer+1)
}

// countDue gives a number of messages that the consumer is sure to deliver after one sequence and up to another.
// It is 0 only if there is none.
func (p *Placer) countDue(ctx context.Context, c *js.ConsumerInfo, after, through uint64) (count int, err error) {
	// That many are soon counted, and are read before much has changed.
	const enough = 20_000
	errEnough := errors.New("enough")
	seen := map[string]bool{}
	err = p.eachSelected(ctx, c, after, through, func(m *connector.Message) error {
		// Of the messages from before it was made, such a consumer delivers one for each subject.
		if c.Config.DeliverPolicy == js.DeliverLastPerSubjectPolicy && !m.Time.After(c.Created) {
			if seen[m.Subject] {
				return nil
			}
			seen[m.Subject] = true
		}
		count++
		if count == enough {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return count, nil
	}
	return count, err
}

// eachSelected visits the headers of a consumer's messages after one sequence and up to another.
func (p *Placer) eachSelected(ctx context.Context, c *js.ConsumerInfo, after, through uint64, visit func(*connector.Message) error) error {
	filters := jsapi.Filters(c)
	r := connector.Range{Filter: c.Config.FilterSubject, From: max(after+1, p.Info.State.FirstSeq), HeadersOnly: true, Ahead: 4 << 20}
	return streamread.Scan(ctx, p.Stream, p.Info.Config.Retention, r, through, func(m *connector.Message) error {
		if !plan.Listens(filters, m.Subject) {
			return nil
		}
		return visit(m)
	})
}

// pull takes at least one message, and at most count.
func (p *Placer) pull(ctx context.Context, c *js.ConsumerInfo, count int) ([]streamread.Taken, error) {
	const fewMessages = 4
	cfg := &c.Config
	pull := streamread.Pull{Batch: count, MaxBytes: 2 * int(p.Stream.Conn.MaxPayload()), Expires: 3 * time.Second}
	if cfg.MaxRequestMaxBytes > 0 && cfg.MaxRequestMaxBytes < pull.MaxBytes { // a larger message would never come
		pull.MaxBytes = 0
		pull.Batch = min(pull.Batch, fewMessages)
	}
	if cfg.MaxRequestExpires > 0 {
		pull.Expires = min(pull.Expires, cfg.MaxRequestExpires)
	}
	if len(cfg.PriorityGroups) > 0 {
		pull.Group = cfg.PriorityGroups[0]
	}
	if err := p.mayWrite(ctx); err != nil {
		return nil, err
	}
	taken, err := streamread.Take(ctx, p.Stream, c.Name, pull)
	if err == nil && len(taken) == 0 {
		err = fmt.Errorf("%w: it delivered nothing", ErrUnfinished)
	}
	return taken, err
}

// answer sends one answer to each delivery, and waits until the consumer has dealt with them all.
func (p *Placer) answer(ctx context.Context, subjects []string, answer string) error {
	if len(subjects) == 0 {
		return nil
	}
	for _, subject := range subjects {
		if err := p.Stream.Conn.Publish(subject, []byte(answer)); err != nil {
			return err
		}
	}
	// A cluster does not confirm an ack that it has had before. This changes nothing, and waits in the same queue.
	_, err := p.Stream.Conn.Ask(ctx, subjects[len(subjects)-1], []byte(inProgress))
	return err
}
