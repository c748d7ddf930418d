package election

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	beatsPerLease = 5
	ticksPerLease = 20

	// Keys are renewed for the bucket's TTL and for other programs to see, since
	// the lease covers them already. So many keys are renewed less often than few.
	fastestRenewal = 500 * time.Millisecond
	renewalSpacing = 10 * time.Millisecond
	renewalsPerTTL = 3

	// shortestFittedLease is how far a short TTL may cut a lease.
	shortestFittedLease = time.Second
)

// presence is this process's own lease.
type presence struct {
	lease time.Duration
	ttl   time.Duration // the bucket's; 0 is none

	// held ends with ErrLost when the lease runs out, even if Run is blocked. It is nil without a lease.
	held    context.Context
	lose    context.CancelCauseFunc
	timer   *time.Timer
	expires time.Time
	// until is expires for those without the lock. Each lease has its own.
	until *atomic.Pointer[time.Time]
}

// fit adapts the lease to the bucket's TTL: it has to end before a key that was
// due for renewal expires, as anybody may then create that key.
func (p *presence) fit(asked, ttl time.Duration) {
	p.lease, p.ttl = asked, ttl
	if ttl > 0 {
		p.lease = min(asked, max(ttl-ttl/renewalsPerTTL, shortestFittedLease))
	}
}

// ttlFor is the TTL of a new bucket, which is long enough not to cut the lease.
func ttlFor(lease time.Duration) time.Duration { return max(10*time.Second, 2*lease) }

// capped shortens an interval so that what is written that often outlives the TTL.
func (p *presence) capped(interval time.Duration) time.Duration {
	if p.ttl > 0 {
		return min(interval, p.ttl/renewalsPerTTL)
	}
	return interval
}

func (p *presence) beatInterval() time.Duration { return p.capped(p.lease / beatsPerLease) }

func (p *presence) renewalInterval(keys int) time.Duration {
	return p.capped(max(fastestRenewal, time.Duration(keys)*renewalSpacing))
}

func (p *presence) tick() time.Duration {
	return min(p.beatInterval()*beatsPerLease, DefaultLease) / ticksPerLease
}

// extend makes the lease last until the given time, and reports whether that began a new one.
func (p *presence) extend(until, now time.Time) (began bool) {
	if !until.After(later(now, p.expires)) {
		return false
	}
	if p.held == nil {
		p.until = new(atomic.Pointer[time.Time])
	}
	p.expires = until
	p.until.Store(&until)
	if p.held != nil {
		p.timer.Reset(until.Sub(now))
		return false
	}
	held, lose := context.WithCancelCause(context.Background())
	p.held, p.lose, p.timer = held, lose, time.AfterFunc(until.Sub(now), func() { lose(ErrLost) })
	return true
}

// lapsed reports whether there is a lease that has run out.
func (p *presence) lapsed(now time.Time) bool {
	return p.held != nil && (p.held.Err() != nil || !now.Before(p.expires))
}

// drop ends the lease, and all work under it.
func (p *presence) drop() {
	if p.held != nil {
		p.timer.Stop()
		p.lose(ErrLost)
		p.held = nil
	}
}
