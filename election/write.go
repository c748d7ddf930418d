package election

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// write is a message to the bucket that awaits its answer.
type write struct {
	sent time.Time
	// The rest is zero for a write to the presence key.
	key      string
	entry    *entry
	holder   holder
	expected uint64
}

func (r *runner) send(key string, msg *nats.Msg, w write) {
	r.writes++
	msg.Subject, msg.Reply = r.keys+key, r.inbox+"ack."+strconv.FormatUint(r.writes, 36)
	r.pending[msg.Reply] = w
	r.outbox = append(r.outbox, msg)
}

// beat renews this process's lease. Beats do not wait for one another, so a
// round trip may take most of a lease.
func (r *runner) beat(now time.Time) {
	data, err := json.Marshal(beat{
		Host: r.opts.Host, Lease: r.presence.lease, Sent: now.Sub(r.started), Blind: !r.watch.current(), Wants: r.wants, Spare: r.spare,
	})
	if err != nil {
		r.report(err, now)
		return
	}
	r.beatAt = now
	r.send(presencePrefix+r.id, &nats.Msg{Data: data}, write{sent: now})
}

// farewell deletes the presence key, which tells the others that no work runs here.
func (r *runner) farewell(now time.Time) {
	r.send(presencePrefix+r.id, holder{}.encode(r.id), write{sent: now})
}

// put makes the key say h, provided that it is still at the revision last seen.
// It does nothing, and returns false, while an earlier write is unanswered.
func (r *runner) put(key string, e *entry, h holder, now time.Time) bool {
	if now.Before(e.busy) {
		return false
	}
	r.putAt(write{sent: now, key: key, entry: e, holder: h, expected: e.revision})
	return true
}

func (r *runner) putAt(w write) {
	msg := w.holder.encode(r.id)
	msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(w.expected, 10))
	w.entry.busy = w.sent.Add(r.presence.lease)
	r.send(w.key, msg, w)
}

// answered takes in the bucket's answer to w, and reports whether it calls for a decision.
func (r *runner) answered(w write, msg *nats.Msg, now time.Time) bool {
	ack, err := jsapi.DecodeAck(msg.Header.Get("Status"), msg.Data)
	if w.entry == nil {
		return r.beatAnswered(w, err, now)
	}
	e := w.entry
	if err == nil {
		e.busy = time.Time{}
		c := r.campaigns[w.key]
		return e.observe(w.holder, ack.Seq, now) || c == nil || c.tenure == nil
	}
	e.busy = now.Add(r.presence.tick())
	switch {
	case jsapi.Is(err, jsapi.WriteInFlight), errors.Is(err, nats.ErrNoResponders):
		// A competing write is being replicated, or the beats will report an outage.
	case !jsapi.Is(err, jsapi.WrongLastSequence):
		r.report(err, now)
	case w.expected != 0 && w.expected == e.revision:
		// No watch is told that a key has expired or been purged.
		w.sent, w.expected = now, 0
		r.putAt(w)
	case e.refused.IsZero() && (e.revision == 0 || e.seen.Before(w.sent)):
		e.refused = now
	}
	return false
}

func (r *runner) beatAnswered(w write, err error, now time.Time) bool {
	if r.leaving {
		return false
	}
	if err != nil {
		unheard := errors.Is(err, nats.ErrNoResponders)
		if unheard {
			err = fmt.Errorf("no stream takes %s>, so the bucket has no leader or is gone: %w", r.keys, err)
		}
		if r.presence.held == nil {
			r.report(err, now)
		}
		if unheard && r.watch.running && w.sent.After(r.watch.asked) {
			r.watch.replace() // the bucket may have been deleted
		}
		return false
	}
	if r.watch.owed.IsZero() && w.sent.After(r.watch.echoed) {
		r.watch.owed = now
	}
	again := !r.presence.expires.IsZero()
	began := r.presence.extend(w.sent.Add(r.presence.lease), now)
	if began && again {
		r.view.since = now
	}
	return began
}
