// Package sim runs the real resume, ingest, driver and queue code against a model of JetStream.
//
// One seed decides a whole history: the kinds of stream, the messages, and when processes are killed,
// frozen or cut off. Time is virtual and only one goroutine runs at once, so a seed replays exactly.
// After each step the invariants of docs/protocol.md are checked, and at the end all must have been copied.
package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

const (
	// longestFault is more than a stream remembers an idle batch, and less than its default duplicate window.
	longestFault = 15 * time.Second
	// timeToFinish is how long the last process may take to finish once the faults are over.
	timeToFinish = 5 * time.Minute
)

// History is one run.
type History struct {
	Seed uint64
	// Shape, unless it is nil, changes the scenario that the seed has drawn.
	Shape func(*Scenario)
	// Without is a safeguard that is taken out, to show that the simulator notices.
	Without Safeguard
	// Trace, unless it is nil, is told of every step.
	Trace io.Writer
}

// Safeguard is one step of the protocol. It is taken out at the edge of the real code, which has no switch for it.
type Safeguard int

// The safeguards.
const (
	Nothing Safeguard = iota
	EndingTheBatch
	Preconditions
	FirstID
	Trial
	InheritedCommit
	Probes
	EveryID
	GapCheck
	Epochs
	Settling
)

// world is all that there is in one history.
type world struct {
	clock
	Scenario
	rand    *rand.Rand
	without Safeguard
	trace   io.Writer

	names   provenance.Names
	source  *stream
	durable *durable
	target  *intake
	// inbound is a replica's queue of publishes.
	inbound   pipe
	processes []*process
	audit     audit

	// attempts counts those that have begun.
	attempts int
	// isSmooth says that nothing in the scenario should end an attempt.
	isSmooth bool
	// calm says that no more faults begin, and by quietAt all have ended.
	calm    bool
	quietAt time.Time
}

// Run gives the first invariant that the history breaks, or nil.
func (h History) Run() error {
	w := &world{clock: newClock(), rand: rand.New(rand.NewPCG(h.Seed, 0)), without: h.Without, trace: h.Trace}
	w.Scenario = drawScenario(w.rand)
	if h.Shape != nil {
		h.Shape(&w.Scenario)
	}
	w.reconcile()
	w.logf("%+v", w.Scenario)
	if err := w.run(); err != nil {
		return fmt.Errorf("seed %d, %+v: at %v: %w", h.Seed, w.Scenario, w.now.Sub(epoch), err)
	}
	return nil
}

func (w *world) run() error {
	w.build()
	defer w.stopAll()
	for w.audit.fault == nil {
		w.step()
		switch {
		case !w.calm || w.now.Before(w.quietAt):
		case w.isFinished():
			return w.audit.fault
		case w.now.Sub(w.quietAt) > timeToFinish:
			return fmt.Errorf("%w: %d messages are not copied, and %d are queued", ErrStuck, w.audit.missing(), w.durable.queued())
		}
	}
	return w.audit.fault
}

func (w *world) build() {
	w.isSmooth = w.Processes == 1 && w.Faults == 0 && !w.Fills && !w.IDs
	w.inbound.clock = &w.clock
	w.names = provenance.NewNames("site", "flow", "SOURCE")
	w.source = newStream(&w.clock, w.sourceConfig())
	w.durable = newDurable(w.source, w.audit.acknowledged)
	w.target = newIntake(newStream(&w.clock, w.targetConfig()), w.rand)
	w.target.storeDelay = w.StoreDelay
	w.target.onStore = w.stored
	if w.Fills {
		w.target.hasRoom = w.hasRoom
	}
	w.publish(w.Messages)
	for i := range w.Processes {
		p := &process{world: w, name: string(rune('A' + i))}
		w.processes = append(w.processes, p)
		p.startAfter(time.Duration(i) * w.upTo(2*time.Second))
	}
}

func (w *world) isFinished() bool {
	return w.audit.missing() == 0 && len(w.target.proposals) == 0 && (!w.QueueSource || w.durable.queued() == 0)
}

// stopAll lets every goroutine end.
func (w *world) stopAll() {
	w.trace = nil
	for _, p := range w.processes {
		p.retire()
	}
}

// upTo draws a duration. Short ones are as likely as long ones are, on a logarithmic scale.
func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(most>>w.rand.IntN(8)) + 1))
}

func (w *world) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%12.6f %s\n", w.now.Sub(epoch).Seconds(), fmt.Sprintf(format, args...))
	}
}
