package lanes

import (
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	// After gloomyStreak failed requests in a row, the target rather than a key is
	// likely at fault, and each worker rests after a failure. Stopping altogether
	// would let a crowd of bad keys block the good ones.
	gloomyStreak = 64
	gloomyRest   = 50 * time.Millisecond
)

// alarm is [Writer.after].
type alarm func(time.Duration, func()) *time.Timer

// outcome is what a batch says of the target as a whole.
type outcome struct {
	// probe is set for the one batch that follows a pause.
	probe                   bool
	took                    time.Duration
	untimed                 bool
	stored, retried, paused bool
	pauseFor                time.Duration
}

// pace decides how hard to press the target as a whole. The writer's lock guards it.
type pace struct {
	policy  backoff.Policy
	after   alarm
	metrics *Metrics
	eases   bool

	ease ease
	// pause runs while every key waits. pauses counts them since the target last worked.
	pause        *time.Timer
	pausedUntil  time.Time
	pauses       int
	failedInARow int
	sparing      bool
}

func newPace(cfg *Config, policy backoff.Policy, after alarm) pace {
	concurrency := cfg.Settings.Concurrency
	p := pace{policy: policy, after: after, metrics: cfg.Metrics, eases: cfg.Ease, ease: ease{concurrency: concurrency, limit: concurrency}}
	p.publish()
	return p
}

// allows reports whether another request may join that many.
func (p *pace) allows(inFlight int) bool { return p.pause == nil && inFlight < p.limit() }

func (p *pace) probing() bool { return p.pauses > 0 }

func (p *pace) limit() int {
	if p.probing() {
		return 1
	}
	return p.ease.limit
}

// judge takes a batch's outcome, and returns how long its worker is to rest.
func (p *pace) judge(out outcome) (rest time.Duration) {
	switch {
	case out.paused && p.pause == nil && (out.probe || p.pauses == 0):
		wait := max(p.policy.Delay(p.pauses), out.pauseFor)
		p.pause, p.pausedUntil = p.after(wait, func() { p.pause = nil }), time.Now().Add(wait)
		p.pauses++
	case !out.paused && out.probe && out.took > 0:
		p.pauses = 0
	}
	switch {
	case out.stored:
		p.failedInARow = 0
		if p.eases && !out.untimed {
			p.ease.observe(out.took, time.Now())
			rest = p.ease.rest
		}
	case out.retried:
		p.failedInARow++
		if p.failedInARow >= gloomyStreak {
			rest = min(gloomyRest, p.policy.Initial)
		}
	}
	p.publish()
	return rest
}

func (p *pace) publish() {
	p.metrics.limit.Set(float64(p.limit()))
	sparing := p.ease.active() || p.probing() || p.failedInARow >= gloomyStreak
	if sparing && !p.sparing {
		p.metrics.backPressureHit.Inc()
		p.metrics.backPressure.Set(1)
	} else if !sparing && p.sparing {
		p.metrics.backPressure.Set(0)
	}
	p.sparing = sparing
}

func (p *pace) stop() {
	if p.pause != nil {
		p.pause.Stop()
	}
	p.metrics.limit.Set(0)
	p.metrics.backPressure.Set(0)
}

// linger holds back the first items after a quiet spell, until a batch is full or its time is up.
type linger struct {
	batch Batch
	after alarm

	// timer runs while the batch may still fill, with that many items and bytes so far.
	timer        *time.Timer
	items, bytes int
}

func (l *linger) holds() bool { return l.timer != nil }

// gather counts new items. quiet says that nothing was waiting to be sent.
func (l *linger) gather(items, bytes int, quiet bool) {
	if l.batch.Wait > 0 && quiet && !l.holds() {
		l.items, l.bytes = 0, 0
		l.timer = l.after(l.batch.Wait, l.stop)
	}
	l.items, l.bytes = l.items+items, l.bytes+bytes
	if l.items >= l.batch.Messages || l.bytes >= int(l.batch.Bytes) {
		l.stop()
	}
}

func (l *linger) stop() {
	if l.holds() {
		l.timer.Stop()
		l.timer = nil
	}
}
