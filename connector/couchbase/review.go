package couchbase

import (
	"context"
	"fmt"
	"math"

	"github.com/streamreplicator/sr/connector"
)

var _ connector.Reviewer = (*source)(nil)

// lockedCAS is what a read of a locked document gives in place of its CAS.
const lockedCAS = math.MaxUint64

// Review implements [connector.Reviewer], by each document's present CAS.
func (s *source) Review(ctx context.Context, msgs []*connector.Message) ([]connector.Recency, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.close(ctx)
	keyspaces := map[string]keyspace{}
	for id, name := range c.collections {
		keyspaces[name] = keyspace{agent: c.documents, id: id}
	}
	recencies := make([]connector.Recency, len(msgs))
	for i, m := range msgs {
		if from, read := keyspaces[m.Collection]; read && m.Key != "" {
			if recencies[i], err = compare(ctx, from, m); err != nil {
				return nil, fmt.Errorf("document %.200q: %w", m.Key, err)
			}
		}
	}
	return recencies, nil
}

func compare(ctx context.Context, from keyspace, m *connector.Message) (connector.Recency, error) {
	present, err := from.get(ctx, m.Key)
	if err != nil {
		return connector.Unknown, err
	}
	change, isOurs := parseChangeID(m.ID) // a mapping function may have replaced the ID
	switch {
	case present == nil && m.Op == connector.Delete:
		return connector.Newest, nil
	case present == nil:
		return connector.Superseded, nil
	case !isOurs, present.Cas == lockedCAS:
		return connector.Unknown, nil
	case change.cas == uint64(present.Cas):
		return connector.Newest, nil
	}
	return connector.Superseded, nil
}
