package sampling

import (
	"sync"
	"time"
)

const (
	// An idle stream is heard from four times a second. A longer gap may be a frozen process or a stalled link.
	usualGap = 600 * time.Millisecond
	// settleTime is how long what was held up takes to arrive, with the backlog behind it.
	settleTime = 200 * time.Millisecond
)

// streamClock turns the time at which word came that a stream was idle, which
// is all that a heartbeat tells, into a time up to which it surely was. To
// overrate that would time out senders who have reported.
type streamClock struct {
	mu sync.Mutex
	// heard is the last word of idleness. Any before doubtUntil may have been on its way for long.
	heard, doubtUntil time.Time
}

// idleUntil returns zero if the word cannot be believed yet.
func (c *streamClock) idleUntil(heard time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	believed := heard
	if heard.Sub(c.heard) > usualGap {
		believed, c.doubtUntil = c.heard, heard.Add(settleTime)
	} else if heard.Before(c.doubtUntil) {
		believed = time.Time{}
	}
	c.heard = heard
	return believed
}
