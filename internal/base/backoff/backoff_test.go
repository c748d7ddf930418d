package backoff

import (
	"testing"
	"time"
)

func TestDelayDoublesUpToMax(t *testing.T) {
	policy := Policy{Initial: 100 * time.Millisecond, Max: time.Minute}
	for attempt, want := range map[int]time.Duration{0: 100 * time.Millisecond, 3: 800 * time.Millisecond, 10: time.Minute, 63: time.Minute, 9999: time.Minute} {
		if got := policy.Delay(attempt); got > want || got < want*3/4 {
			t.Errorf("attempt %d: waits %v, want up to a quarter under %v", attempt, got, want)
		}
	}
}
