package changes

import (
	"context"

	"github.com/streamreplicator/sr/connector"
)

var (
	_ connector.Refiller    = (*reader)(nil)
	_ connector.Snapshotter = (*reader)(nil)
)

// Fills implements [connector.Refiller]. If the flow has been filling another
// target, it goes back to its first start.
func (r *reader) Fills(ctx context.Context, target string) (again bool) {
	c := r.checkpoint
	r.halt()
	defer r.start(ctx)
	if c.Target == target {
		return false
	}
	again = c.Target != "" || c.Destinations != ""
	if again {
		r.Commit(&connector.Message{Position: connector.Position{Token: c.First}})
	}
	c.history = history{First: c.First, Target: target}
	r.saved = position{} // to be saved, even if the position ends where it was
	return again
}

// WritesTo implements [connector.Snapshotter]. If one is new, the next attempt reads from the flow's first start.
func (r *reader) WritesTo(ctx context.Context, destinations map[string]string) error {
	changed, rewound := r.noteDestinations(destinations)
	if !changed && !rewound {
		return nil
	}
	if err := r.save(ctx); err != nil {
		return err
	}
	if rewound {
		return connector.ErrReopen
	}
	return nil
}

// noteDestinations changes the record and the position together, so that no save has one without the other.
func (r *reader) noteDestinations(destinations map[string]string) (changed, rewound bool) {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.checkpoint
	next, replaced := c.Destinations.With(destinations)
	if next == c.Destinations || r.source.env.DryRun {
		return false, r.rewound
	}
	if wasStream := c.Target != ""; replaced != "" || wasStream {
		r.source.env.Logger.Warn("the target was recreated or replaced, so the documents are read again", "destination", replaced)
		r.committed, r.rewound = c.First, true
	}
	c.history = history{First: c.First, Destinations: next}
	r.saved = position{}
	return true, r.rewound
}
