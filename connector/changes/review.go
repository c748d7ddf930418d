package changes

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
)

var _ connector.Reviewer = (*source)(nil)

// Review implements [connector.Reviewer], by each document's current revision.
func (s *source) Review(ctx context.Context, msgs []*connector.Message) ([]connector.Recency, error) {
	defer s.rest()
	// Without this, a missing database would pass for missing documents.
	database, err := s.describe(ctx)
	if err != nil {
		return nil, err
	}
	recencies := make([]connector.Recency, len(msgs))
	group, fetching := errgroup.WithContext(ctx)
	group.SetLimit(parallelGets)
	for i, m := range msgs {
		group.Go(func() (err error) {
			recencies[i], err = s.compare(fetching, m)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return recencies, s.reviewRemovals(ctx, database, msgs, recencies)
}

func (s *source) compare(ctx context.Context, m *connector.Message) (connector.Recency, error) {
	if m.Key == "" {
		return connector.Unknown, nil
	}
	current, err := s.fetchRevision(ctx, docRef{ID: m.Key})
	isGone := s.gone(err) || err == nil && isWithheld(current)
	switch rev := gjson.GetBytes(m.Data, "_rev").Str; {
	case err != nil && !isGone:
		return connector.Unknown, fmt.Errorf("document %.200q: %w", m.Key, err)
	case isGone && m.Op == connector.Delete:
		return connector.Newest, nil
	case isGone, m.Op == connector.Delete:
		return connector.Superseded, nil
	case rev == "": // a mapping function has dropped it
		return connector.Unknown, nil
	case rev == gjson.GetBytes(current, "_rev").Str:
		return connector.Newest, nil
	}
	return connector.Superseded, nil
}

// reviewRemovals looks again at each deletion whose document the user can read, since that may
// be through a channel which is not the flow's. The deletion stands unless the feed brings the document back.
func (s *source) reviewRemovals(ctx context.Context, database description, msgs []*connector.Message, recencies []connector.Recency) error {
	isBack := map[string]bool{}
	since := sequence("")
	for i, m := range msgs {
		if s.settings.narrows() && m.Op == connector.Delete && recencies[i] == connector.Superseded {
			isBack[m.Key] = false
			if at := parseToken(m.Position.Token).since; since == "" || at.place() < since.place() {
				since = cmp.Or(at, start)
			}
		}
	}
	if len(isBack) == 0 {
		return nil
	}
	f := follower{source: s, at: position{since: since}, deliver: func(c change) error {
		if _, wanted := isBack[c.ID]; !wanted || !c.isDocument() {
			return nil
		}
		found, err := s.standingOf(ctx, &c.row)
		isBack[c.ID] = found == inside && !c.Deleted
		return err
	}}
	if err := f.catchUp(ctx, database.Latest); err != nil {
		return err
	}
	for i, m := range msgs {
		if back, asked := isBack[m.Key]; asked && !back && m.Op == connector.Delete {
			recencies[i] = connector.Newest
		}
	}
	return nil
}
