package replicator

import "time"

const (
	// minUnanswered may always be waiting for the target, and firstUnanswered until it has first answered.
	minUnanswered   = 4 << 20
	firstUnanswered = 32 << 20
	// throttleSpan is the least time that the target's rate is taken over.
	throttleSpan = 200 * time.Millisecond
	// throttleSlack covers a target's pauses, and answers that come in bunches.
	throttleSlack = 15 * time.Millisecond
	// throttleGain lets the rate grow.
	throttleGain = 1.6
	// liftFor is how long the throttle is off after a message had to be retried.
	liftFor = time.Minute
)

// throttle limits what waits for the target's answer to a little more than keeps the
// link and the target busy. More would only fill memory, here and there.
type throttle struct {
	unanswered int
	// fastest is the shortest time that an answer has taken.
	fastest time.Duration
	// bytes have been answered since then; rate is bytes a second in the span before.
	bytes int
	since time.Time
	rate  float64
	// lifted lets other keys get past one that is failing, with a backlog behind it.
	lifted time.Time
}

func (t *throttle) answered(bytes int, took time.Duration, now time.Time) {
	t.unanswered -= bytes
	if t.since.IsZero() {
		// A far target keeps the whole first window until its rate is known; a near one needs less.
		t.since, t.fastest, t.rate = now, took, firstUnanswered/(throttleGain*(max(took, throttleSpan/2)+throttleSlack).Seconds())
	}
	t.fastest, t.bytes = min(t.fastest, took), t.bytes+bytes
	if span := now.Sub(t.since); span > max(throttleSpan, t.fastest) {
		t.rate, t.bytes, t.since = max(float64(t.bytes)/span.Seconds(), t.rate/2), 0, now
	}
}

func (t *throttle) open() bool {
	if t.since.IsZero() {
		return t.unanswered < firstUnanswered || time.Now().Before(t.lifted)
	}
	rate := max(t.rate, float64(t.bytes)/max(throttleSpan, t.fastest).Seconds())
	return t.unanswered < minUnanswered+int(throttleGain*rate*(t.fastest+throttleSlack).Seconds()) || time.Now().Before(t.lifted)
}
