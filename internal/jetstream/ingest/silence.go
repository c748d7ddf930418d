package ingest

import "time"

// silence times the wait for an answer. A stream cannot answer what is still queued on a
// thin link. So the last two thirds of a timeout begin only once the link has caught up.
type silence struct {
	since time.Time
	// asking says that a [CatchUp] is under way, and sentSince that it does not cover the latest publish.
	asking, sentSince bool
	// arrived says that all which was sent has reached the server.
	arrived bool
}

type verdict int

const (
	keepWaiting verdict = iota
	askLink
	giveUp
)

// progress starts the wait afresh.
func (s *silence) progress(now time.Time) {
	s.since = now
	s.sent()
}

// sent notes that more is on the link.
func (s *silence) sent() { s.sentSince, s.arrived = true, false }

func (s *silence) caughtUp(now time.Time) {
	s.asking = false
	if !s.sentSince {
		s.arrived, s.since = true, now
	}
}

func (s *silence) judge(now time.Time, timeout time.Duration) verdict {
	waited := now.Sub(s.since)
	switch {
	case s.arrived && waited > timeout-timeout/3:
		return giveUp
	case !s.arrived && !s.asking && waited > timeout/3:
		s.asking, s.sentSince = true, false
		return askLink
	}
	return keepWaiting
}
