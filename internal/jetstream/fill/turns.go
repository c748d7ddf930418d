package fill

import (
	"context"
	"sync"
)

// A server that is not clustered reads its map of streams without a lock when it begins to open a restore. If another
// restore adds its stream just then, the server can crash. So the fills of a process take turns at those two steps.

// step is a part of a restore that has to take its turn.
type step int

const (
	// starting and ending may each overlap with their own kind.
	starting step = iota
	ending
	// startingAndEnding overlaps with nothing. A server does both at the start of an archive, and before 2.15 at the end of any restore.
	startingAndEnding
)

// turns has a zero value that is ready for use.
type turns struct {
	mu      sync.Mutex
	current step
	count   int
	// over is closed when count comes back to 0.
	over chan struct{}
}

// InTurn calls change, which adds or deletes a stream on the target, while no restore is starting.
func (b *Budget) InTurn(ctx context.Context, change func() error) error {
	done, err := b.turns.take(ctx, ending)
	if err != nil {
		return err
	}
	defer done()
	return change()
}

// take waits for a step's turn. done may be called more than once.
func (t *turns) take(ctx context.Context, s step) (done func(), err error) {
	for {
		t.mu.Lock()
		if t.count == 0 {
			t.current, t.over = s, make(chan struct{})
		}
		if t.count == 0 || t.current == s && s != startingAndEnding {
			t.count++
			t.mu.Unlock()
			return sync.OnceFunc(t.give), nil
		}
		over := t.over
		t.mu.Unlock()
		select {
		case <-over:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (t *turns) give() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count--
	if t.count == 0 {
		close(t.over)
	}
}
