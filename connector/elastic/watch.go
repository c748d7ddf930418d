package elastic

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	watchEvery = 2 * time.Second
	// absenceLimit is how long an operator has to make a deleted index again, before a refill makes it with no mapping.
	absenceLimit = 10 * time.Second
)

// watch follows what the names in the settings stand for. It ends the attempt
// when an alias begins to roll over, or the source has to fill an index again.
type watch struct {
	target  *target
	results connector.Results
	// source is nil if it cannot fill an index again.
	source connector.Snapshotter

	mu sync.Mutex
	// indices are under their destinations.
	indices     map[string]index
	absentSince map[string]time.Time
}

func newWatch(t *target, from connector.Reader, results connector.Results) *watch {
	w := &watch{target: t, results: results, indices: map[string]index{}, absentSince: map[string]time.Time{}}
	w.source = t.settings.Refiller(from)
	return w
}

func (w *watch) lookAtAll(ctx context.Context) error {
	if !w.target.replaces && w.source == nil {
		return nil
	}
	return w.look(ctx, w.target.settings.Index.Distinct()...)
}

// look passes over what a cluster does not answer. A write that reaches it leads to another look.
func (w *watch) look(ctx context.Context, destinations ...string) error {
	seen := map[string]index{}
	silent := map[string]bool{}
	for _, destination := range destinations {
		cluster, name := splitDestination(destination)
		if silent[cluster] {
			continue
		}
		found, err := w.target.clusters[cluster].inspect(ctx, name)
		if err == nil || withholds(err) {
			seen[destination] = found
		}
		silent[cluster] = errors.Is(err, connector.ErrUnreachable)
	}
	return w.note(ctx, seen)
}

// withholds reports whether the cluster, or a proxy before it, will never answer this user's question.
func withholds(err error) bool {
	code := status(err)
	return code/100 == 4 && code != http.StatusUnauthorized && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests
}

func (w *watch) note(ctx context.Context, seen map[string]index) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	incarnations := map[string]string{}
	for destination, found := range seen {
		if err := found.refusal(destination); err != nil && w.target.replaces {
			return err
		}
		if _, noted := w.indices[destination]; noted && !found.known || w.awaitsOperator(destination, found) {
			continue
		}
		w.indices[destination] = found
		if found.known {
			incarnations[destination] = w.target.settings.Index.Incarnation(destination, found.incarnation())
		}
	}
	if w.source == nil || len(incarnations) == 0 {
		return nil
	}
	return w.source.WritesTo(ctx, incarnations)
}

// incarnation stays the same while an alias rolls over.
func (i index) incarnation() string {
	if i.spread != "" {
		return "rolling"
	}
	return i.uuid
}

// awaitsOperator reports whether the index was deleted a moment ago.
func (w *watch) awaitsOperator(destination string, found index) bool {
	if found.uuid != "" || w.indices[destination].uuid == "" {
		delete(w.absentSince, destination)
		return false
	}
	if w.absentSince[destination].IsZero() {
		w.absentSince[destination] = time.Now()
	}
	return time.Since(w.absentSince[destination]) < absenceLimit
}

// run notices an index that is recreated while nothing is written.
func (w *watch) run(ctx context.Context) {
	for w.source != nil && backoff.Sleep(ctx, watchEvery) == nil {
		if err := w.lookAtAll(ctx); err != nil {
			if ctx.Err() == nil {
				w.results.Failed(err)
			}
			return
		}
	}
}

func (w *watch) index(destination string) (i index, noted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i, noted = w.indices[destination]
	return i, noted
}

// wrote is told which index took a write. After an error, the write must not count as stored.
func (w *watch) wrote(ctx context.Context, destination, concrete string) error {
	before, _ := w.index(destination)
	if before.name == concrete || !w.target.watches[destination] || !w.target.replaces && w.source == nil {
		return nil
	}
	err := w.lookAfterWrite(ctx, destination, concrete)
	if err != nil && !errors.Is(err, errNotInspected) && ctx.Err() == nil {
		w.results.Failed(err)
	}
	return err
}

var errNotInspected = errors.New("the cluster took the write, but did not answer when asked whether the index is an alias")

// lookAfterWrite needs a new answer, since the write has gone to an index that the last one did not name.
func (w *watch) lookAfterWrite(ctx context.Context, destination, concrete string) error {
	cluster, name := splitDestination(destination)
	found, err := w.target.clusters[cluster].inspect(ctx, name)
	if err != nil && !withholds(err) {
		return errNotInspected
	}
	if err := w.note(ctx, map[string]index{destination: found}); err != nil || found.known {
		return err
	}
	return w.requireOneIndex(destination, concrete)
}

// requireOneIndex is all that can be done about an alias that the user may not look at.
func (w *watch) requireOneIndex(destination, concrete string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if before := w.indices[destination].name; before != "" && before != concrete && w.target.replaces {
		return fmt.Errorf("%w: the alias %s has moved from %s to %s. If it rolls over, updates leave two documents and deletions miss: name an index. "+
			"To let sr tell, allow its user to read the index's metadata", connector.ErrFatal, destination, before, concrete)
	}
	w.indices[destination] = index{name: concrete}
	return nil
}
