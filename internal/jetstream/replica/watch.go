package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
)

// watchInterval is how often the two streams are compared.
const watchInterval = 2 * time.Second

// view describes both streams, and fails if the attempt cannot go on with them.
func (w *writer) view(ctx context.Context) (v View, err error) {
	if v.Replica, err = w.claim.Inspect(ctx); err != nil {
		return v, err
	}
	v.At = time.Now()
	if v.Source, err = w.from.api.Inspect(ctx); err != nil {
		return v, fmt.Errorf("the source: %w", err)
	}
	switch {
	case !v.Source.Created.Equal(w.from.info.Created), v.Source.State.LastSeq < v.Replica.State.LastSeq:
		return v, errors.New("the source is no longer the stream that it was") // the next attempt finds out why
	case !sameSettings(SettingsOf(v.Source), w.state.Settings):
		return v, connector.ErrReopen
	}
	w.from.sourceLast.Store(v.Source.State.LastSeq)
	return v, nil
}

// watch takes a view now and then, and gives it to each chore. None waits for another.
func (w *writer) watch(ctx context.Context, chores []*chore) error {
	for lackedBefore := false; ; {
		v, err := w.view(ctx)
		if err != nil {
			return err
		}
		for _, c := range chores {
			c.offer(v)
		}
		_, notChained := StateOf(&v.Source.Config) // a source that is a replica holds fillers for a moment
		lacks := v.Lacking() > 0 && !w.from.isUnfollowed && (notChained != nil || v.IsLevel())
		w.standing.setFault(lacking, lacks && lackedBefore, errLacking(v)) // a message with a TTL may expire a moment early
		lackedBefore = lacks
		hasCaughtUp := v.Replica.State.LastSeq >= w.from.info.State.LastSeq
		if hasCaughtUp && w.forgetsIDs.Swap(false) {
			return connector.ErrReopen
		}
		if err := w.from.keepAlive(ctx); err != nil {
			return err
		}
		if err := backoff.Sleep(ctx, untilNextWatch(time.Now())); err != nil {
			return err
		}
	}
}

// untilNextWatch rounds up to a beat that all flows share, so that a thousand idle ones wake the process only a few times a second.
func untilNextWatch(now time.Time) time.Duration {
	const beat = 250 * time.Millisecond
	return watchInterval - time.Duration(now.UnixNano())%beat
}

func errLacking(v View) error {
	return fmt.Errorf("the replica lacks %d messages that its source holds; delete it to have it filled again", v.Lacking())
}

// chore is work that is done on the newest view. Its faults are reported, and do not stop the copying.
type chore struct {
	name string
	do   func(context.Context, View) error

	mu     sync.Mutex
	newest View
	due    wake.Signal
}

func newChore(name string, do func(context.Context, View) error) *chore {
	return &chore{name: name, do: do, due: wake.New()}
}

func (c *chore) offer(v View) {
	c.mu.Lock()
	c.newest = v
	c.mu.Unlock()
	c.due.Raise()
}

func (c *chore) run(ctx context.Context, s *standing) error {
	for {
		select {
		case <-c.due:
		case <-ctx.Done():
			return ctx.Err()
		}
		c.mu.Lock()
		v := c.newest
		c.mu.Unlock()
		err := c.do(ctx, v)
		if endsAttempt(err) || ctx.Err() != nil {
			return err
		}
		s.setFault(c.name, err != nil, fmt.Errorf("following the source's %s: %w", c.name, err))
	}
}

var errRolledBack = errors.New("the source seems to have been rolled back")

func endsAttempt(err error) bool {
	return slices.ContainsFunc([]error{connector.ErrRival, connector.ErrUnreachable, errRolledBack}, func(kind error) bool { return errors.Is(err, kind) })
}
