package sim

import (
	"strconv"
	"time"

	"github.com/streamreplicator/sr/connector"
)

// publishingTime is about the longest that the source's messages take to come.
const publishingTime = 20 * time.Second

func (w *world) subject() string { return "in." + strconv.Itoa(w.rand.IntN(w.Subjects)) }

// publish adds a burst to the source, and then more until none is left.
func (w *world) publish(left int) {
	for range min(1+w.rand.IntN(w.Burst), left) {
		if w.Filtered && w.Target != Replica && w.oneIn(3) {
			w.source.add("aside", nil, nil)
		}
		size := 0
		if w.Large && w.oneIn(4) {
			size = sizeLimit - w.rand.IntN(100)
		}
		seq := w.source.lastSeq() + 1
		block := w.replicaHeader(seq)
		w.source.add(w.subject(), block, payload(seq, size-len(block)))
		if w.Filtered && w.Target == Replica && w.oneIn(3) {
			w.after(w.upTo(time.Second), func() { w.source.remove(seq) })
		}
		w.audit.published(seq)
		left--
	}
	w.logf("the source has %d", w.source.lastSeq())
	w.durable.serve()
	for _, p := range w.processes {
		p.noticeMessages()
	}

	pause := w.upTo(4 * time.Second)
	if w.now.Sub(epoch) > publishingTime {
		pause = 0
	}
	if left > 0 {
		w.after(pause, func() { w.publish(left) })
	} else {
		w.after(w.upTo(8*time.Second), w.calmDown)
	}
}

// stored follows each message that the target stores.
func (w *world) stored(m *connector.Message) {
	if w.trace != nil {
		w.logf("TARGET stores %d at %d on %s", originalOf(m.Data), m.Position.Seq, m.Subject)
	}
	if w.Target == Replica {
		w.storedInReplica(m)
		return
	}
	if w.Target == Queue {
		w.after(w.upTo(time.Second), w.consume)
	}
	if originalOf(m.Data) != 0 {
		w.audit.copyStored(m)
		w.invite()
	}
}

// consume takes the oldest message off the target.
func (w *world) consume() {
	if m := w.target.next("", 1); m != nil {
		w.logf("a consumer takes %d", m.Position.Seq)
		w.target.remove(m.Position.Seq)
	}
}

// letOthersWrite is called when the target is read, since a write just then does most harm.
func (w *world) letOthersWrite() {
	write := func(subject string) {
		w.after(w.upTo(2*w.OneWay), func() { w.target.take(publish{subject: subject}) })
	}
	switch {
	case w.calm:
	case w.Target == Bucket && w.audit.copied == 0: // two processes that both start first would not agree on the round
	case w.Others == OtherSubjects && w.oneIn(3):
		write("aside")
	case w.Others == SameSubjects && w.oneIn(3):
		write(w.subject())
	case w.Others == Crowd:
		write(w.subject())
		write(w.subject())
	}
}
