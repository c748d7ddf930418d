package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// slowFlush is how long a flush may take before the flow is told why it waits.
const slowFlush = 3 * time.Second

var errUnconfirmed = errors.New("the brokers have yet to confirm it: a partition may have no leader, or too few replicas in sync")

// producer is one worker's client.
//
// When a broker fails a batch, the client fails every record behind it in the
// partition. All records are in the client before it sends the first, so a
// key's record is never stored after an earlier one has failed.
type producer struct {
	target  *target
	client  *kgo.Client
	records *records
	results connector.Results
	// topics are those whose partitions the client knows.
	topics map[string]bool
	// stale is set when one of them has gone.
	stale bool

	sheet sheet
	// stopped holds the keys with a failure in this batch, whose later items are left unanswered.
	stopped map[string]bool
}

// renew gives p a new client, and so a new producer id. A client that only
// forgot a topic would number its records from 0 again, and a broker that still
// had the topic would confirm them as repeats without storing them.
func (p *producer) renew() error {
	client, err := p.target.newClient()
	if err != nil {
		return err
	}
	if p.client != nil {
		p.client.Close()
	}
	p.client, p.topics, p.stale = client, map[string]bool{}, false
	return nil
}

// Send implements [lanes.Sender].
func (p *producer) Send(ctx context.Context, items []*lanes.Item) {
	if p.stale {
		if err := p.renew(); err != nil {
			items[0].Pause(err, 0)
			return
		}
	}
	p.stopped = map[string]bool{}
	unusable := map[string]error{}
	pending := make([]*lanes.Item, 0, len(items))
	for _, item := range items {
		topic := p.topic(item)
		if p.topics[topic] {
			pending = append(pending, item)
			continue
		}
		// The client sends the records of a topic that is new to it as it sorts them, so the first goes alone.
		p.produce(ctx, pending)
		pending = pending[:0]
		if unusable[topic] == nil {
			_, unusable[topic] = describe(ctx, p.client, topic, true)
		}
		if err := unusable[topic]; err == nil {
			p.topics[topic] = true
			p.produce(ctx, []*lanes.Item{item})
		} else if !p.stopped[item.Lane] {
			p.fail(item, err)
		}
	}
	p.produce(ctx, pending)
}

func (p *producer) topic(item *lanes.Item) string {
	topic, _ := p.records.topics.Choose(item.Message) // admit has refused those with none
	return topic
}

// produce answers the items. A broker refuses a whole batch for one record, which halving finds.
func (p *producer) produce(ctx context.Context, items []*lanes.Item) {
	var sent, suspects []*lanes.Item
	sent = items
	if len(p.stopped) > 0 {
		sent = nil
		for _, item := range items {
			if !p.stopped[item.Lane] {
				sent = append(sent, item)
			}
		}
	}
	if len(sent) == 0 || ctx.Err() != nil {
		return
	}
	failures, finished := p.flush(ctx, sent)
	if !finished {
		return
	}

	suspect := map[string]bool{}
	for i, item := range sent {
		switch err := failures[i]; {
		case p.stopped[item.Lane]:
		// A key's records in two topics fail apart, and the later is then sent again behind the earlier.
		case suspect[item.Lane], p.mayBeOneRecord(err) && len(sent) > 1:
			suspect[item.Lane] = true
			suspects = append(suspects, item)
		case err != nil:
			p.fail(item, err)
		default:
			item.Store()
		}
	}
	half := len(suspects) / 2
	if len(suspects) > 0 {
		p.produce(ctx, suspects[:half])
		p.produce(ctx, suspects[half:])
	}
}

// flush sends the items, and returns the failures by position. It waits for as
// long as the client retries, which only the client can do without repeating a
// record. If ctx ends first the client still holds the sheet, and must be closed.
func (p *producer) flush(ctx context.Context, items []*lanes.Item) (failures map[int]error, finished bool) {
	p.sheet.reset()
	now := time.Now()
	ends := make([]int, len(items))
	for i, item := range items {
		p.records.add(&p.sheet, item, p.topic(item), now)
		ends[i] = len(p.sheet.records)
	}
	// The client makes one promise good at a time, and all before Flush returns.
	failed := map[*kgo.Record]error{}
	promise := func(record *kgo.Record, err error) {
		if err != nil {
			failed[record] = err
		}
	}
	// The client's own delivery timeout runs from a record's timestamp, which may be the source's.
	delivery, giveUp := context.WithCancel(ctx)
	defer giveUp()
	for i := range p.sheet.records {
		p.client.Produce(delivery, &p.sheet.records[i], promise)
	}
	defer time.AfterFunc(deliveryLimit, giveUp).Stop()
	if !p.await(ctx, items[0]) {
		return nil, false
	}

	var why error
	for record, err := range failed {
		if !errors.Is(err, context.Canceled) {
			failed[record] = explain(err)
			continue
		}
		if why == nil {
			why = p.whyWaiting(ctx)
		}
		failed[record] = why
	}
	failures = map[int]error{}
	for i, next := 0, 0; len(failed) > 0 && i < len(items); i++ {
		for ; next < ends[i]; next++ {
			failures[i] = cmp.Or(failures[i], failed[&p.sheet.records[next]])
		}
	}
	return failures, true
}

// await flushes the client, and says from time to time what holds up the oldest item.
func (p *producer) await(ctx context.Context, oldest *lanes.Item) (finished bool) {
	flushing, done := context.WithCancel(ctx)
	flushed := make(chan error, 1)
	go func() {
		defer done()
		flushed <- p.client.Flush(ctx)
	}()
	ticker := time.NewTicker(slowFlush)
	defer ticker.Stop()
	for {
		select {
		case err := <-flushed:
			return err == nil
		case <-ticker.C:
			if why := p.whyWaiting(flushing); flushing.Err() == nil {
				p.results.Retrying(oldest.Message, why)
			}
		}
	}
}

func (p *producer) whyWaiting(ctx context.Context) error {
	return cmp.Or(p.target.ping(ctx, p.client), errUnconfirmed)
}

// fail answers the item, and stops its key for this batch.
func (p *producer) fail(item *lanes.Item, err error) {
	p.stopped[item.Lane] = true
	topic := p.topic(item)
	err = fmt.Errorf("topic %s: %w", topic, err)
	switch {
	case aboutARecord(err):
		item.Refuse(err)
	case errors.Is(err, kerr.InvalidTimestamp) && p.records.sourceTime:
		item.Fail(fmt.Errorf("%w; compare the source's time with the topic's message.timestamp limits", err), 0)
	case errors.Is(err, kerr.InvalidTimestamp):
		item.Retry(fmt.Errorf("%w; compare this host's clock with the brokers'", err), 0)
	case errors.Is(err, connector.ErrUnreachable), errors.Is(err, kerr.SaslAuthenticationFailed):
		item.Pause(err, 0)
	default:
		item.Retry(err, 0)
	}
	// The client cannot go on with a topic that was made anew.
	if p.topics[topic] && (errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)) {
		p.stale = true
	}
}

// mayBeOneRecord reports whether the others of a batch that failed with err may get through without one of them.
func (p *producer) mayBeOneRecord(err error) bool {
	return aboutARecord(err) || p.records.sourceTime && errors.Is(err, kerr.InvalidTimestamp)
}

// aboutARecord reports whether err blames what was sent, rather than the topic, the cluster or a clock.
func aboutARecord(err error) bool {
	return err != nil && (errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord))
}
