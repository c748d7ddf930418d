package replicator

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

// lumpyTarget is a stream at the end of a link, in steps of a millisecond. It
// answers only when it has stored all that was queued when it began.
type lumpyTarget struct {
	roundTrip time.Duration
	perSecond int

	now                  time.Time
	sending, queue, lump []parcel
	answers              []parcel
	busyUntil            time.Time
}

type parcel struct {
	left departure
	due  time.Time
}

const parcelSize = 64 << 10

// drain sends as the throttle allows, and gives the rate reached and the mean time to an answer.
func (l *lumpyTarget) drain(t *throttle, span time.Duration) (perSecond float64, took time.Duration) {
	answered := 0
	for end := l.now.Add(span); l.now.Before(end); l.now = l.now.Add(time.Millisecond) {
		for n := 0; n < 32 && t.unanswered < 96<<20 && t.pause(l.now) == 0; n++ {
			l.sending = append(l.sending, parcel{t.sent(parcelSize, l.now), l.now.Add(l.roundTrip / 2)})
		}
		for len(l.sending) > 0 && !l.sending[0].due.After(l.now) {
			l.queue, l.sending = append(l.queue, l.sending[0]), l.sending[1:]
		}
		if !l.busyUntil.After(l.now) {
			for _, p := range l.lump {
				l.answers = append(l.answers, parcel{p.left, l.now.Add(l.roundTrip / 2)})
			}
			l.lump, l.queue = l.queue, nil
			l.busyUntil = l.now.Add(time.Duration(len(l.lump)*parcelSize) * time.Second / time.Duration(l.perSecond))
		}
		for ; len(l.answers) > 0 && !l.answers[0].due.After(l.now); l.answers = l.answers[1:] {
			t.answered(parcelSize, l.answers[0].left, l.now)
			answered, took = answered+1, took+t.latest
		}
	}
	return float64(answered*parcelSize) / span.Seconds(), took / time.Duration(max(answered, 1))
}

func TestThrottleKeepsTheTargetBusyAndItsQueueShort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ms := rapid.IntRange(0, 200).Draw(t, "round trip, ms")
		target := lumpyTarget{now: time.Unix(1, 0)}
		throttle := throttle{roundTrip: time.Duration(ms) * time.Millisecond}
		// The link and the target both change under it.
		for range 2 {
			target.roundTrip = time.Duration(rapid.IntRange(ms, ms*3/2).Draw(t, "now")) * time.Millisecond
			target.perSecond = rapid.IntRange(10, 150).Draw(t, "MiB/s") << 20
			target.drain(&throttle, 10*time.Second)
			rate, took := target.drain(&throttle, 5*time.Second)
			if rate < 0.75*float64(target.perSecond) {
				t.Errorf("the rate is %.0f MiB/s", rate/(1<<20))
			}
			least := time.Duration(minUnanswered) * time.Second / time.Duration(target.perSecond)
			if took > 4*(target.roundTrip+least)+100*time.Millisecond {
				t.Errorf("an answer takes %v", took)
			}
		}
	})
}
