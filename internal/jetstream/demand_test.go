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
