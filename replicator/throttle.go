package replicator

import (
	"math"
	"time"
)

const (
	// minUnanswered may always be waiting for the target, and firstUnanswered until it has first answered.
	minUnanswered   = 4 << 20
	firstUnanswered = 32 << 20
	deep            = minUnanswered * 3 / 2
	// Beyond minUnanswered, these are in round trips' worth: pacing begins at the first, and sending stops at the second.
	pacedFrom, heldFrom = 0.3, 2.5

	// rateHalfLife is how soon a rate that is no longer reached is forgotten.
	rateHalfLife = time.Second
	// slack covers a target's pauses.
	slack = 15 * time.Millisecond
	// The pace is maxGain times the rate while nothing queues at the target, and falls to minGain as a queue grows.
	minGain, maxGain = 0.6, 2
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
	// total counts the bytes that have been answered, the last of them at answeredAt.
	total      int64
	answeredAt time.Time
	// rate is the most bytes a second that the target has lately taken.
	rate float64
	// fastest is how long an answer takes when nothing is queued, and latest how long the last one took.
	fastest, latest time.Duration
	// deepAt is when something was last sent behind deep bytes or more.
	deepAt time.Time
	// ahead is how many bytes more than the pace allows had been sent at pacedAt.
	ahead   float64
	pacedAt time.Time
	// liftedUntil lets other keys get past one that is failing, with a backlog behind it.
	liftedUntil time.Time
}

// departure is when something was sent, in Unix nanoseconds, and how many bytes had been answered by then.
type departure struct{ at, total int64 }

func (t *throttle) sent(bytes int, now time.Time) departure {
	if t.unanswered >= deep {
		t.deepAt = now
	}
	t.unanswered += bytes
	t.ahead += float64(bytes)
	return departure{now.UnixNano(), t.total}
}

// answered notes an answer for so many bytes, of which the newest left at last.
func (t *throttle) answered(bytes int, last departure, now time.Time) {
	left := time.Unix(0, last.at)
	took := max(now.Sub(left), time.Microsecond)
	if t.total == 0 {
		// A far target is taken to manage most of the first window in a round trip; a near one needs less.
		t.answeredAt, t.fastest = now, took
		t.rate = firstUnanswered / (1.5 * (max(took, 100*time.Millisecond) + slack).Seconds())
	}
	t.unanswered, t.total = t.unanswered-bytes, t.total+int64(bytes)
	// Taken over a message's whole way, the rate is not misled by answers that come in bunches.
	faded := t.rate * math.Exp2(-now.Sub(t.answeredAt).Seconds()/rateHalfLife.Seconds())
	t.rate, t.answeredAt = max(float64(t.total-last.total)/max(took, slack).Seconds(), faded), now

	// An answer that had little before it is believed even if it is slower: the link may have grown longer.
	if t.latest = took; took < t.fastest || left.After(t.deepAt) {
		t.fastest = took
	}
}

// pause is how long to wait before sending more, unless an answer comes first.
func (t *throttle) pause(now time.Time) time.Duration {
	roundTrips := float64(t.unanswered-minUnanswered) / (t.rate * (t.fastest + slack).Seconds())
	switch unknown := t.total == 0; {
	case now.Before(t.liftedUntil), unknown && t.unanswered < firstUnanswered, roundTrips < pacedFrom:
		t.ahead, t.pacedAt = 0, now
		return 0
	case unknown, roundTrips >= heldFrom:
		return untilAnswered
	}

	// At this much queueing, the pace is the rate.
	tolerated := t.fastest/3 + slack
	pace := t.rate * max(minGain, maxGain-(maxGain-1)*(t.latest-t.fastest).Seconds()/tolerated.Seconds())
	t.ahead, t.pacedAt = max(t.ahead-pace*now.Sub(t.pacedAt).Seconds(), -pace*slack.Seconds()), now
	if wait := time.Duration(t.ahead / pace * float64(time.Second)); wait > paceStep {
		return wait
	}
	return 0
}

// untilAnswered is a pause that only an answer ends.
const untilAnswered = time.Hour
