package lanes

import (
	"math"
	"slices"
	"time"
)

const (
	// firstRound is how many response times make the first baseline, and
	// shortestRound the fewest on which anything is decided after that.
	firstRound, shortestRound = 20, 5
	// noise is a rise too small to say anything of the server, however fast it was before.
	noise = 5 * time.Millisecond
	// drift is how slowly the baseline rises to a lasting response time, which
	// then no longer counts as strain.
	drift = 20 * time.Second
	// longestRest caps the pause between two sequential requests.
	longestRest = 5 * time.Second
)

// ease lightens the load on a target whose response time has passed twice its
// baseline. It judges by the median of a round of requests, so that one slow
// key does not slow the others.
type ease struct {
	concurrency int
	// limit is how many requests may be in flight.
	limit int
	// rest is the pause after each request, for a flow that has no parallelism to give up.
	rest time.Duration

	baseline time.Duration
	round    []time.Duration
	judged   time.Time
}

func (e *ease) active() bool { return e.limit < e.concurrency || e.rest > 0 }

// observe takes the response time of a request that succeeded.
func (e *ease) observe(took time.Duration, now time.Time) {
	e.round = append(e.round, took)
	if len(e.round) < max(e.limit, shortestRound) || e.judged.IsZero() && len(e.round) < firstRound {
		return
	}
	slices.Sort(e.round)
	median := e.round[len(e.round)/2]
	e.round = e.round[:0]

	switch {
	case e.judged.IsZero():
		e.baseline = median
	case median < e.baseline:
		e.baseline -= (e.baseline - median) / 8
	default:
		// One round moves it a quarter of the way at most, or a quiet spell would hide the strain after it.
		share := min(-math.Expm1(-float64(now.Sub(e.judged))/float64(drift)), 0.25)
		e.baseline += time.Duration(float64(median-e.baseline) * share)
	}
	e.judged = now

	excess := median - max(2*e.baseline, e.baseline+noise)
	switch {
	case excess <= 0:
		e.limit, e.rest = min(2*e.limit, e.concurrency), 0
	case e.concurrency == 1:
		e.rest = min(excess, longestRest)
	default:
		e.limit = max(e.limit/2, 1)
	}
}
