package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// idleInterval is how often an idle stream is asked whether it is still there. It forgets a batch after 10 s.
	idleInterval = 3 * time.Second
	// beat is shared by all flows, so that a thousand idle ones wake the process only a few times a second.
	beat = 250 * time.Millisecond

	// maxWaits is how often in a row the oldest message is sent again after a pause.
	maxWaits   = 5
	firstPause = 50 * time.Millisecond
)

// NextIdleCheck is when an idle end is next asked whether it is still there.
func NextIdleCheck(now time.Time) time.Time {
	return now.Add(idleInterval + beat - time.Duration(now.UnixNano())%beat)
}

// Machine writes one queue of messages. At most one batch, chain or plain publish is under way:
// opening the next before the last is confirmed could store a gap.
type Machine struct {
	cfg    Config
	tuning Tuning
	fence  fence
	// items are the messages that are not confirmed, oldest first.
	items []Item

	// batch, chain and plain are all nil between writes.
	batch     *batch
	chain     *chain
	plain     *plain
	surveying bool
	closing   bool
	// lastQueued says that the batch is to end once every item has been sent.
	lastQueued bool
	// afterRepeat says that the last batch had only duplicates, so that the next is a sieve.
	afterRepeat bool
	stopped     bool

	// tries counts what has gone wrong with the oldest message.
	tries       tries
	writes      uint16
	typicalSize int
	confirmedAt time.Time
	silence     silence

	now, deadline time.Time
	actions       []Action
}

type tries struct {
	refused, waited, renamed int
	notBefore                time.Time
}

// New returns a machine with nothing queued.
func New(cfg Config, start Start, tuning Tuning, now time.Time) *Machine {
	tuning.inFlight = cmp.Or(tuning.inFlight, MaxInFlight)
	return &Machine{
		cfg: cfg, tuning: tuning, confirmedAt: now, deadline: NextIdleCheck(now),
		fence: fence{checkedTo: start.CheckedTo, checkedAt: now, lastCopyAt: start.LastCopyAt, inherited: start.Inherited},
	}
}

// Deadline is when the machine needs a [Tick], if nothing else has happened.
func (m *Machine) Deadline() time.Time {
	if m.hasMoreToSend() || m.canExtendChain() {
		return m.now
	}
	return m.deadline
}

// Empty reports whether nothing is queued, and no batch is open.
func (m *Machine) Empty() bool { return m.isIdle() && len(m.items) == 0 }

// Tuning is for the machine of the next attempt.
func (m *Machine) Tuning() Tuning { return m.tuning }

// Step takes one event. Its result is valid until the next call.
func (m *Machine) Step(event Event, now time.Time) []Action {
	m.now, m.actions = now, m.actions[:0]
	if m.stopped {
		return nil
	}
	switch event := event.(type) {
	case Queued:
		m.items = append(m.items, event.Items...)
		m.lastQueued = event.Last
	case Close:
		m.closing = true
	case Reply:
		m.hear(event)
	case Surveyed:
		m.surveyed(event)
	case Looked:
		m.looked(event)
	case CaughtUp:
		m.silence.caughtUp(now)
	case Fault:
		m.fail(event.Err)
	case Tick:
		if !now.Before(m.deadline) {
			m.tick()
		}
	}
	if m.batch != nil && !m.stopped {
		m.advanceBatch()
	}
	if m.isIdle() {
		m.begin()
	}
	if m.canExtendChain() && !m.stopped {
		m.extendChain()
	}
	return m.actions
}

func (m *Machine) do(action Action) { m.actions = append(m.actions, action) }

func (m *Machine) fail(err error) {
	m.do(Fail{err})
	m.stopped = true
}

func (m *Machine) isIdle() bool {
	return m.batch == nil && m.chain == nil && m.plain == nil && !m.surveying && !m.stopped
}

func (m *Machine) hear(reply Reply) {
	switch {
	case m.plain != nil && reply.Ref == m.plain.ref:
		m.hearPlain(reply)
	case m.chain != nil && reply.Ref.Op == Plain:
		m.hearChain(reply)
	case m.batch == nil || reply.Ref.Batch != m.batch.id:
	case reply.Ref.Probes > 0:
		m.hearProbe(reply)
	default:
		m.hearBatch(reply)
	}
}

func (m *Machine) tick() {
	switch {
	case m.batch != nil:
		m.tickBatch()
	case m.plain != nil, m.chain != nil:
		m.deadline = m.now.Add(beat)
		m.watchSilence()
	default:
		m.deadline = NextIdleCheck(m.now)
		if len(m.items) == 0 {
			m.do(Check{})
		}
	}
}

// begin starts the next write, with a survey if the stream may have changed.
func (m *Machine) begin() {
	switch {
	case m.closing:
		m.do(Done{})
		m.stopped = true
		return
	case len(m.items) == 0:
		return
	case m.now.Before(m.tries.notBefore):
		m.deadline = m.tries.notBefore
		return
	}

	f, oldest := &m.fence, m.items[0]
	crowded, alone := f.crowded(m.now), m.goesAlone(oldest)
	justSurveyed := m.tries.refused == 0 && m.now.Sub(f.checkedAt) < surveyInterval
	switch {
	case m.cfg.Sequenced:
		m.writeInSequence()
	case m.afterRepeat && !alone && fitsSieve(oldest) && !m.cfg.CommitsEach():
		m.writes++
		m.silence.progress(m.now)
		m.openSieve()
	case !m.cfg.Fenced:
		m.write(Guard{})
	case crowded && !m.cfg.Batches && justSurveyed && !oldest.Bare:
		m.write(Guard{ID: true})
	case crowded || f.shared || oldest.Bare: // a bare copy may have no room for a precondition
		m.surveying = true
		m.do(Survey{
			After: f.checkedTo,
			Quick: alone && !oldest.Bare && !crowded && !m.cfg.Transforms,
			Stale: m.cfg.EveryID && m.now.Sub(m.confirmedAt) > m.cfg.Window/2,
		})
	default:
		m.write(f.guard(Precondition{OfStream, f.checkedTo}, m.now))
	}
}

func (m *Machine) surveyed(s Surveyed) {
	m.surveying = false
	switch {
	case s.Err != nil:
		m.fail(s.Err)
	case s.StoredAt > 0:
		m.fence.stored(s.StoredAt, false)
		m.confirm(1, "")
	case !m.closing:
		expected := m.fence.surveyed(s, m.cfg.Transforms, m.now)
		m.write(m.fence.guard(expected, m.now))
	}
}

func (m *Machine) goesAlone(item Item) bool { return !m.cfg.Batches || item.Solo }

// write sends the oldest message, under as much of its guard as it has room for.
func (m *Machine) write(guard Guard) {
	oldest := m.items[0]
	if guard.Precondition.size() > int(oldest.Spare) {
		guard.Precondition = Precondition{}
	}
	m.writes++
	m.silence.progress(m.now)
	if m.goesAlone(oldest) {
		m.writePlain(guard)
	} else {
		m.openBatch(guard)
	}
}

// confirm lets go of the oldest messages.
func (m *Machine) confirm(count int, batch string) {
	m.do(Confirm{Count: count, TargetSeq: m.fence.lastCopyAt, Batch: batch})
	m.fence.afterBare = m.items[count-1].Bare
	m.items = m.items[count:]
	m.tries, m.confirmedAt = tries{}, m.now
	m.silence.progress(m.now)
}

// retry deals with an error that is about the oldest message, and no other.
func (m *Machine) retry(err error) {
	switch {
	case jsapi.Is(err, jsapi.WrongLastSequence, jsapi.WriteInFlight) && !m.cfg.Sequenced:
		m.tries.refused++
		m.fence.refused(m.tries.refused, m.now)
	case errors.Is(err, jsapi.ErrBusy) && m.tries.waited < maxWaits:
		m.pause()
	case jsapi.Is(err, jsapi.TooManyBatches):
		m.cfg.Batches = false
		m.do(SlowDown{})
	case jsapi.Is(err, jsapi.MessageTooLarge, jsapi.HeaderTooLarge, jsapi.InvalidTTL, jsapi.RollupRefused):
		m.items, m.tries = nil, tries{}
		m.do(Refuse{err})
	default:
		m.fail(err)
	}
}

// pause waits before the oldest message is sent again, twice as long each time.
func (m *Machine) pause() {
	m.tries.notBefore = m.now.Add(firstPause << m.tries.waited)
	m.tries.waited++
}

// watchSilence gives up on a stream that owes an answer. Time on a slow link does not count.
func (m *Machine) watchSilence() {
	timeout := m.tuning.Timeout()
	switch m.silence.judge(m.now, timeout) {
	case askLink:
		m.do(CatchUp{})
	case giveUp:
		m.tuning.timeout = min(2*timeout, maxTimeout)
		m.narrow(2)
		m.fail(fmt.Errorf("%w for %v", ErrSilent, timeout))
	}
}
