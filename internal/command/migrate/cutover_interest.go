package migrate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// The copy of an interest stream has limits retention. It can be given the source's
// only if a consumer has yet to get each of its messages, since the server drops the rest.

// interest is the messages that a consumer has yet to get. With no filters, it takes every subject.
type interest struct {
	filters []string
	from    uint64
}

func (i interest) wants(m *connector.Message) bool {
	return m.Position.Seq >= i.from && (len(i.filters) == 0 || plan.Listens(i.filters, m.Subject))
}

// wantsInterest reports whether only its messages keep the target from getting interest retention.
func (h *Handover) wantsInterest() bool {
	emptied := *h.target.info
	emptied.State = js.StreamState{}
	cfg, _ := plan.HandOver(&emptied, h.source, h.flows[0], h.made)
	return cfg.Retention == js.InterestPolicy && emptied.Config.Retention == js.LimitsPolicy
}

// findInterest sets allWanted. It counts on the steps that are still to come, as if they had been taken.
func (h *Handover) findInterest(ctx context.Context, toCome []*Step) error {
	h.allWanted = false
	if !h.wantsInterest() {
		return nil
	}
	existing, err := h.target.WholeConsumers(ctx)
	if err != nil {
		return fmt.Errorf("listing consumers: %w", err)
	}
	byName := map[string]interest{}
	for _, c := range existing {
		if consumers.IsApplications(c) {
			byName[c.Name] = interest{jsapi.Filters(&c.ConsumerInfo), c.Delivered.Stream + 1}
		}
	}
	for _, s := range toCome {
		if s.Changes() {
			byName[s.Consumer] = interest{s.Filters, s.TargetSeq}
		}
	}
	for _, s := range h.steps {
		if _, isThere := byName[s.Consumer]; !isThere && s.Action != Skip { // the others' acks would take its messages away
			return nil
		}
	}

	if err := h.target.refresh(ctx); err != nil {
		return err
	}
	interests, state := slices.Collect(maps.Values(byName)), h.target.info.State
	allWanted := true
	err = h.target.scan(ctx, connector.Range{From: state.FirstSeq, HeadersOnly: true}, state.LastSeq, func(m *connector.Message) error {
		allWanted = slices.ContainsFunc(interests, func(i interest) bool { return i.wants(m) })
		if !allWanted {
			return errStop
		}
		return nil
	})
	h.allWanted = allWanted && err == nil
	return err
}
