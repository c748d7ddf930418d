package natsconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
)

const (
	defaultLineLimit = 4096
	// Lines are tried up to maxLineLimit, which is more than any subject that a stream can store.
	maxLineLimit = 1 << 17
)

// lineLimit remembers a server's max_control_line.
type lineLimit struct {
	mu    sync.Mutex
	bytes int
}

// LineLimit is the server's max_control_line: the most that a publish's subject, reply subject and sizes
// may take together. A server does not announce it, and hangs up on a client that passes it.
// So it is found by trial, once, on connections that carry nothing else.
func (c *Conn) LineLimit(ctx context.Context) (int, error) {
	c.lineLimit.mu.Lock()
	defer c.lineLimit.mu.Unlock()
	if c.lineLimit.bytes > 0 {
		return c.lineLimit.bytes, nil
	}
	taken, refused := 0, maxLineLimit+1
	for refused-taken > 1 {
		trial := (taken + refused) / 2
		switch {
		case taken == 0 && refused > defaultLineLimit:
			trial = defaultLineLimit
		case taken == defaultLineLimit:
			trial = defaultLineLimit + 1
		}
		ok, err := c.takesLine(ctx, trial)
		switch {
		case err != nil:
			return 0, fmt.Errorf("finding the server's max_control_line: %w", err)
		case ok:
			taken = trial
		default:
			refused = trial
		}
	}
	c.lineLimit.bytes = taken
	return taken, nil
}

// takesLine ends a subscription that does not exist, which changes nothing and needs no permission.
func (c *Conn) takesLine(ctx context.Context, size int) (bool, error) {
	trial, err := c.redial(ctx)
	if err != nil {
		return false, err
	}
	defer trial.awaitClosed()
	defer trial.Abort(errors.New("the trial is over"))
	if err := trial.write([]byte("UNSUB " + strings.Repeat("x", size) + "\r\n")); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = trial.FlushWithContext(ctx)
	if err == nil || ctx.Err() != nil {
		return err == nil, err
	}
	<-trial.Lost()
	if strings.Contains(trial.Err().Error(), "control line") {
		return false, nil
	}
	return false, trial.Err()
}
