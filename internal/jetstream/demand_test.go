package jetstream

import (
	"testing"
	"time"
)

func TestDemand(t *testing.T) {
	const far, near = 100 * time.Millisecond, 100 * time.Microsecond
	for name, c := range map[string]struct {
		roundTrip, gap time.Duration
		backlog        uint64
		busy, want     bool
	}{
		"a trickle over a long link":   {roundTrip: far, gap: time.Second},
		"a stream over a long link":    {roundTrip: far, gap: 50 * time.Millisecond, want: true},
		"that stream nearby":           {roundTrip: near, gap: 50 * time.Millisecond},
		"a backlog over a long link":   {roundTrip: far, gap: time.Second, backlog: 100, want: true},
		"that backlog nearby":          {roundTrip: near, gap: time.Second, backlog: 100},
		"a target that is never ahead": {roundTrip: near, gap: 50 * time.Millisecond, busy: true, want: true},
	} {
		var d demand
		d.measured(c.roundTrip)
		start := time.Now()
		for i := range 100 {
			d.wrote(1, c.backlog, c.busy && i > 0, start.Add(time.Duration(i)*c.gap))
		}
		if got := d.neededSince(start); got != c.want {
			t.Errorf("%s: batches needed: %v", name, got)
		}
	}
}

func TestOneSlowAnswerMakesNoDemand(t *testing.T) {
	const slow = 100 * time.Millisecond
	for second, want := range map[time.Duration]bool{time.Millisecond: false, slow - time.Millisecond: true} {
		var d demand
		start := time.Now()
		d.measured(slow)
		if !d.wrote(50, 0, false, start.Add(time.Millisecond)) {
			t.Fatal("50 messages do not need batches over a long link")
		}
		d.measured(second)
		if got := d.neededSince(start); got != want {
			t.Errorf("after an answer in %v, batches are needed: %v", second, got)
		}
		if got := d.wrote(50, 0, false, start.Add(2*time.Millisecond)); got != want {
			t.Errorf("after an answer in %v, the same messages need batches: %v", second, got)
		}
	}
}

func TestANeedIsPresumedOnlyOnce(t *testing.T) {
	var d demand
	start := time.Now()
	d.measured(100 * time.Millisecond)
	d.presume(start)
	d.measured(time.Millisecond)
	d.presume(start.Add(time.Minute))
	if d.neededSince(start) {
		t.Error("batches stay on for longer after a faster answer")
	}
}
