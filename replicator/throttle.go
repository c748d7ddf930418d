package replicator

import (
	"cmp"
	"time"
)

const (
	// minUnanswered may always be waiting for the target, and firstUnanswered for a far one that has yet to answer.
	minUnanswered   = 4 << 20
	firstUnanswered = 32 << 20
	// mostNear is enough for any target that answers within slack.
	mostNear = 16 << 20
	// Beyond minUnanswered, pacing begins at pacedFrom round trips' worth, and sending stops at heldFrom.
	pacedFrom, heldFrom = 0.3, 2.5
	// The pace is maxGain times the rate while nothing queues at the target, and falls as a queue grows.
	// To a far target it stays above the rate, since late answers may only mean that the link has grown longer.
	maxGain, minGainNear, minGainFar = 2, 0.7, 1.15

	// slack covers a target's pauses.
	slack = 15 * time.Millisecond
	// The rate follows a rise within riseTime, and otherwise within settleTime and a round trip.
	riseTime, settleTime = 80 * time.Millisecond, 300 * time.Millisecond
	// paceStep is the shortest pause that is worth a timer.
	paceStep = 4 * time.Millisecond
	// untilAnswered is a pause that only an answer ends.
	untilAnswered = time.Hour
	// liftFor is how long the throttle is off after a message had to be retried.
	liftFor = time.Minute
)

// throttle keeps the link and the target busy, with a bounded queue at the target.
//
// A NATS stream answers only after it has stored all that it had queued. Sending
// as the answers come would make ever larger bunches, with the stream idle between
// them for a fifth of the time. So messages go at an even pace, which follows the
// target's rate and slows when answers are late.
type throttle struct {
	// unanswered bytes wait for the target, and total have been answered.
	unanswered int
	total      int64
	// rate is how many bytes a second the target takes.
	rate float64
	// roundTrip is how long an answer takes when nothing is queued, and latest how long the last one took.
	roundTrip, latest time.Duration
	// setUp is how long the first messages waited for the writer to begin, which is no queue.
	setUp time.Duration
	// ahead is how many bytes more than the pace allows had been sent at pacedAt.
	ahead   float64
	pacedAt time.Time
	// liftedUntil lets other keys get past one that is failing, with a backlog behind it.
	liftedUntil time.Time
}

// departure is when something was sent, in Unix nanoseconds, and how many bytes had been answered by then.
type departure struct{ at, total int64 }

func (t *throttle) sent(bytes int, now time.Time) departure {
	t.unanswered += bytes
	t.ahead += float64(bytes)
	return departure{now.UnixNano(), t.total}
}

// answered notes an answer for so many bytes, of which the newest left at last.
func (t *throttle) answered(bytes int, last departure, now time.Time) {
	t.latest = max(time.Duration(now.UnixNano()-last.at), time.Microsecond)
	if t.total == 0 {
		t.roundTrip = min(cmp.Or(t.roundTrip, t.latest), t.latest)
		// A far target is taken to manage most of the first window in a round trip; a near one needs less.
		t.rate = firstUnanswered / (1.5 * (max(t.roundTrip, 100*time.Millisecond) + slack).Seconds())
		t.setUp = t.latest - t.roundTrip
	}
	if last.total == 0 {
		t.latest = max(t.latest-t.setUp, t.roundTrip)
	}
	t.roundTrip, t.unanswered, t.total = min(t.roundTrip, t.latest), t.unanswered-bytes, t.total+int64(bytes)

	// Taken over a message's whole way, the rate is not misled by answers that come in bunches.
	seen := float64(t.total-last.total) / max(t.latest, slack).Seconds()
	switch {
	case seen > t.rate && t.queueing() < 0.5:
		t.follow(seen, bytes, riseTime)
	case t.total > firstUnanswered: // until then it has not been given enough to tell
		t.follow(seen, bytes, settleTime+t.roundTrip)
	}
}

// follow moves the rate toward what was seen for so many bytes.
func (t *throttle) follow(seen float64, bytes int, within time.Duration) {
	t.rate += (seen - t.rate) * min(float64(bytes)/(max(seen, t.rate)*within.Seconds()), 1)
}

// queueing is how late the last answer was. At 1, the target has enough queued to stay busy.
func (t *throttle) queueing() float64 {
	return (t.latest - t.roundTrip).Seconds() / (t.roundTrip/2 + slack).Seconds()
}

// pause is how long to wait before sending more, unless an answer comes first.
func (t *throttle) pause(now time.Time) time.Duration {
	firstWindow, minGain := firstUnanswered, minGainFar
	near := t.roundTrip > 0 && t.roundTrip < slack
	if near {
		firstWindow, minGain = 2*minUnanswered, minGainNear
	}
	roundTrips := float64(t.unanswered-minUnanswered) / (t.rate * (max(t.roundTrip, slack) + slack).Seconds())
	switch first := t.total == 0; {
	case now.Before(t.liftedUntil), first && t.unanswered < firstWindow, roundTrips < pacedFrom:
		t.ahead, t.pacedAt = 0, now
		return 0
	case first, roundTrips >= heldFrom, near && t.unanswered >= mostNear:
		return untilAnswered
	}
	pace := t.rate * max(minGain, maxGain-(maxGain-1)*t.queueing())
	t.ahead, t.pacedAt = max(t.ahead-pace*now.Sub(t.pacedAt).Seconds(), -pace*slack.Seconds()), now
	if wait := time.Duration(t.ahead / pace * float64(time.Second)); wait > paceStep {
		return wait
	}
	return 0
}
