package sim

import (
	"time"

	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// invite is called at each step of a write. Faults begin only then, so that few are wasted on an idle flow.
func (w *world) invite() {
	if w.Faults > 0 && w.oneIn(w.FaultEvery) {
		w.Faults--
		w.after(w.upTo(2*w.OneWay+w.StoreDelay), w.strike)
	}
}

func (w *world) strike() {
	if w.calm {
		return
	}
	p := pick(w.rand, w.processes...)
	lasts := w.upTo(longestFault)
	until := w.now.Add(lasts)
	if until.After(w.quietAt) {
		w.quietAt = until
	}
	a := p.attempt
	switch kind := w.rand.IntN(10); {
	case kind >= 7 && w.Replicated:
		w.changeLeader()
	case a == nil:
		w.Faults++
	case kind == 0:
		w.logf("%s is frozen for %v", p.name, lasts)
		p.frozenUntil = until
	case kind == 1:
		w.logf("a link of %s is held for %v", p.name, lasts)
		pick(w.rand, &a.toTarget.out, &a.toTarget.out, &a.toTarget.in, &a.toSource.out, &a.toSource.in).heldUntil = until
	case kind == 2:
		w.logf("%s is told to stop", p.name)
		a.stop()
	default:
		w.sever(p, until)
	}
}

// sever ends an attempt at once. What it has sent is lost, or arrives as usual, or arrives late.
func (w *world) sever(p *process, late time.Time) {
	for _, out := range []*pipe{&p.attempt.toTarget.out, &p.attempt.toSource.out} {
		switch w.rand.IntN(4) {
		case 0:
			out.isCut = true
		case 1:
		default:
			out.heldUntil = late
		}
	}
	if w.oneIn(2) {
		w.logf("%s is killed", p.name)
		p.kill()
	} else {
		p.attempt.end(errCut)
	}
}

func (w *world) changeLeader() {
	kept := w.rand.IntN(len(w.target.proposals) + 1)
	w.logf("the target changes its leader, and keeps %d of %d proposals", kept, len(w.target.proposals))
	w.target.changeLeader(kept, time.Microsecond+w.upTo(200*time.Millisecond))
}

func (w *world) arrive(p publish) {
	if w.Target == Replica {
		w.arriveAtReplica(p)
		return
	}
	w.takeOrDrop(p)
}

// takeOrDrop gives the target a publish, unless a fault takes it.
func (w *world) takeOrDrop(p publish) {
	if w.calm || w.Faults == 0 || !w.oneIn(8*w.FaultEvery) {
		w.target.take(p)
		return
	}
	w.Faults--
	if w.Replicated && w.oneIn(2) {
		w.logf("%+v is lost between the target's servers", p.ref)
		return
	}
	p.refuse(jsapi.ErrBusy)
}

// hasRoom sometimes lets another writer take the last of the account's room.
func (w *world) hasRoom(p publish) bool {
	if w.calm || originalOf(p.body) == 0 || !w.oneIn(10) {
		return true
	}
	w.logf("the account has no room for %d", originalOf(p.body))
	w.audit.afterHole = w.audit.afterHole || p.ref.Op != ingest.Plain
	return false
}

// calmDown ends the faults, and leaves one process to finish.
func (w *world) calmDown() {
	w.logf("the faults end")
	w.calm = true
	if w.quietAt.Before(w.now) {
		w.quietAt = w.now
	}
	w.quietAt = w.quietAt.Add(time.Second)
	w.at(w.quietAt, func() {
		for _, p := range w.processes[1:] {
			p.retire()
		}
	})
}
