package replicator

import "time"

const (
	// minUnanswered may always be waiting for the target, and firstUnanswered until it has first answered.
	minUnanswered   = 4 << 20
	firstUnanswered = 32 << 20
	// Beyond minUnanswered, these are in round trips' worth: pacing begins at the first, and sending stops at the second.
	pacedFrom, heldFrom = 0.3, 2.5

	// paceSpan is the least time that the target's rate is taken over, and rateDecay how far it may fall in one.
	paceSpan  = 200 * time.Millisecond
	rateDecay = 0.9
	// slack covers a target's pauses.
	slack = 15 * time.Millisecond
	// The pace is maxGain times the rate while nothing queues at the target, and falls to minGain as a queue grows.
	minGain, maxGain = 0.7, 2
	// paceStep is the shortest pause that is worth a timer.
	paceStep = 4 * time.Millisecond
	// liftFor is how long the throttle is off after a message had to be retried.
	liftFor = time.Minute
)

// throttle keeps the link and the target busy, with a short queue at the target.
//
// A NATS stream answers only after it has stored all that it had queued. Sending
// as the answers come would make ever larger bunches, with the stream idle between
// them for a fifth of the time. So messages go at an even pace, which follows the
// target's rate and slows when answers take longer than they can.
type throttle struct {
	unanswered int
	// fastest is how long an answer takes when nothing is queued, and latest how long the last one took.
	fastest, latest time.Duration
	// recent bytes have been answered since then; rate is bytes a second before that.
	recent int
	since  time.Time
	rate   float64
	// ahead is how many bytes more than the pace allows had been sent at pacedAt.
	ahead   float64
	pacedAt time.Time
	// liftedUntil lets other keys get past one that is failing, with a backlog behind it.
	liftedUntil time.Time
}

func (t *throttle) sent(bytes int) {
	t.unanswered += bytes
	t.ahead += float64(bytes)
}

func (t *throttle) answered(bytes int, took time.Duration, now time.Time) {
	if t.since.IsZero() {
		// A far target is taken to manage most of the first window in a round trip; a near one needs less.
		t.since, t.fastest, t.rate = now, took, firstUnanswered/(1.5*(max(took, paceSpan/2)+slack).Seconds())
	}
	t.unanswered, t.recent = t.unanswered-bytes, t.recent+bytes
	if t.latest = took; took < t.fastest || t.unanswered < minUnanswered { // the link may have grown longer
		t.fastest = took
	}
	if span := now.Sub(t.since); span > max(paceSpan, t.fastest) {
		t.rate, t.recent, t.since = max(float64(t.recent)/span.Seconds(), t.rate*rateDecay), 0, now
	}
}

// pause is how long to wait before sending more, unless an answer comes first.
func (t *throttle) pause(now time.Time) time.Duration {
	rate := max(t.rate, float64(t.recent)/max(paceSpan, t.fastest).Seconds())
	roundTrips := float64(t.unanswered-minUnanswered) / (rate * (t.fastest + slack).Seconds())
	switch unknown := t.since.IsZero(); {
	case now.Before(t.liftedUntil), unknown && t.unanswered < firstUnanswered, roundTrips < pacedFrom:
		t.ahead, t.pacedAt = 0, now
		return 0
	case unknown, roundTrips >= heldFrom:
		return untilAnswered
	}

	// At this much queueing, the pace is the rate.
	tolerated := t.fastest/3 + slack
	pace := rate * max(minGain, maxGain-(maxGain-1)*(t.latest-t.fastest).Seconds()/tolerated.Seconds())
	t.ahead, t.pacedAt = max(t.ahead-pace*now.Sub(t.pacedAt).Seconds(), -pace*slack.Seconds()), now
	if wait := time.Duration(t.ahead / pace * float64(time.Second)); wait > paceStep {
		return wait
	}
	return 0
}

// untilAnswered is a pause that only an answer ends.
const untilAnswered = time.Hour
