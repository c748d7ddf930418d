package sampling

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/backoff"
)

const (
	// An idle stream is heard from four times a second. A longer gap may be a frozen process or a stalled link.
	usualGap = 600 * time.Millisecond
	// settleTime is how long what was held up takes to arrive, with the backlog behind it.
	settleTime = 200 * time.Millisecond

	compareInterval = 30 * time.Second
	comparePatience = 2 * time.Second
)

// streamClock turns the time at which this host heard that a stream was idle,
// which is all that a heartbeat tells, into a time of the stream's own up to
// which it surely was. To overrate that would time out senders who have reported.
type streamClock struct {
	conn   *nats.Conn
	stream string

	mu sync.Mutex
	// ahead is how far the stream's clock is ahead of this host's.
	ahead    time.Duration
	compared bool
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
	if c.heard = heard; believed.IsZero() || !c.compared {
		return time.Time{}
	}
	return believed.Add(c.ahead)
}

// run compares the two clocks until ctx ends. While that fails, they are taken to be as they last were.
func (c *streamClock) run(ctx context.Context) {
	for failures := 0; ; {
		ahead, err := c.compare(ctx)
		pause := compareInterval
		c.mu.Lock()
		if c.compared = true; err == nil {
			c.ahead, failures = ahead, 0
		} else {
			pause = backoff.Policy{Initial: settleTime, Max: compareInterval}.Delay(failures)
			failures++
		}
		c.mu.Unlock()
		if backoff.Sleep(ctx, pause) != nil {
			return
		}
	}
}

func (c *streamClock) compare(ctx context.Context) (time.Duration, error) {
	js, err := jetstream.New(c.conn)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, comparePatience)
	defer cancel()
	asked := time.Now()
	stream, err := js.Stream(ctx, c.stream)
	if err != nil || stream.CachedInfo().TimeStamp.IsZero() { // a server before 2.10 does not tell
		return 0, err
	}
	// The truth is between these. A slow answer alone must not make advisories late.
	stamp := stream.CachedInfo().TimeStamp
	if least, most := time.Until(stamp), stamp.Sub(asked); least > 0 || most < 0 {
		return least, nil
	}
	return 0, nil
}
