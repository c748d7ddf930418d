package jetstream

import (
	"sync/atomic"
	"time"
)

// sourceClock follows how the source's clock differs from ours, less the time that its words take to arrive.
type sourceClock struct{ skew atomic.Int64 }

// set takes a time that the server has just given.
func (c *sourceClock) set(server time.Time) {
	if !server.IsZero() {
		c.skew.Store(int64(time.Until(server)))
	}
}

// at is the source's clock when it sent what arrived here at local.
func (c *sourceClock) at(local time.Time) time.Time {
	return local.Add(time.Duration(c.skew.Load())).Round(0)
}

// targetClock gives times that the target's clock has certainly not passed.
type targetClock struct {
	// The target read its clock as server, after it was asked.
	asked, server time.Time
	// clustered says that another server, with another clock, may come to lead the stream.
	clustered bool
}

func (c targetClock) millis() int64 {
	const driftsByOneIn, peersDifferBy = 10_000, time.Second
	elapsed := time.Since(c.asked)
	latest := c.server.Add(elapsed + elapsed/driftsByOneIn)
	if c.clustered {
		latest = latest.Add(peersDifferBy)
	}
	return latest.UnixMilli() + 1
}
