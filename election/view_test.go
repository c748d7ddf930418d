package election

import (
	"testing"
	"time"
)

func TestWhenAKeyBecomesVacant(t *testing.T) {
	start := time.Now()
	at := func(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }
	ours := holder{taken: true, node: "peer", term: 1}
	beatAt := func(v *view, seconds float64) {
		v.observeBeat("peer", beat{Lease: 5 * time.Second, Sent: at(seconds).Sub(start) + 1}, at(seconds))
	}
	for name, c := range map[string]struct {
		holder holder
		then   func(*view)
		after  float64
	}{
		"another program's, however short our lease": {holder{taken: true}, func(*view) {}, 2},
		"a peer's own lease after its last beat":     {ours, func(v *view) { beatAt(v, 10) }, 15},
		"a beat that a new watch shows again":        {ours, func(v *view) { v.observeBeat("peer", v.peers["peer"].beat, at(4)) }, 5},
		"not counting an outage of the bucket":       {ours, func(v *view) { v.since = at(20) }, 25},
		"handed to a peer that never claims it":      {holder{taken: true, node: "peer"}, func(v *view) { beatAt(v, 10) }, 5},
		"not written again in a new bucket":          {ours, func(v *view) { v.restart(true, at(3)); beatAt(v, 10) }, 8},
	} {
		v := newView("self", MinLease)
		beatAt(&v, 0)
		e := v.entry(key)
		e.observe(c.holder, 1, start)
		c.then(&v)
		if v.heard = at(c.after - 0.01); v.vacant(e) {
			t.Errorf("%s: vacant early", name)
		}
		if v.heard = at(c.after + 0.01); !v.vacant(e) {
			t.Errorf("%s: not vacant", name)
		}
	}
}

func TestTheLeaseEndsBeforeAKeyCanExpire(t *testing.T) {
	const s = time.Second
	for _, c := range []struct{ asked, ttl, want time.Duration }{
		{2 * s, 0, 2 * s}, {2 * s, 10 * s, 2 * s}, {30 * s, 9 * s, 6 * s}, {30 * s, ttlFor(30 * s), 30 * s}, {2 * s, s / 5, s}, {s / 2, s / 5, s / 2},
	} {
		var p presence
		if p.fit(c.asked, c.ttl); p.lease != c.want || c.ttl > 0 && p.renewalInterval(1e6) > c.ttl/renewalsPerTTL {
			t.Errorf("%+v: lease %v, renewed every %v", c, p.lease, p.renewalInterval(1e6))
		}
	}
}
