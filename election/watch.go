package election

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	requestTimeout = 3 * time.Second
	// watchPatience is how far a watch may trail the bucket's acks before it is replaced.
	watchPatience = time.Second
)

// watch is a consumer that delivers the bucket's keys, then each write, in order.
type watch struct {
	subject string
	info    *jetstream.StreamInfo
	asked   time.Time // when info arrived
	first   bool      // of this process
	abandon context.CancelFunc

	running   bool      // the consumer exists, as far as is known
	delivered uint64    // the consumer's sequence
	revision  uint64    // the bucket's
	skipped   time.Time // when it last passed over a write that had been replaced
	echoed    time.Time // when this process sent the last of its beats that was delivered
	owed      time.Time // since when it has delivered nothing, though a beat was stored
}

// current reports whether the watch has shown all that the bucket held when it began.
func (w *watch) current() bool { return w.running && w.echoed.After(w.asked) }

// replace has a new watch take this one's place.
func (w *watch) replace() {
	w.running = false
	w.abandon()
}

// keepWatching finds or creates the bucket and watches it, again and again until ctx ends.
func (r *runner) keepWatching(ctx context.Context) {
	retry := backoff.Policy{Initial: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	for failures := 0; ctx.Err() == nil; failures++ {
		if !r.nc.IsConnected() {
			failures = 0
		} else if err := r.watchOnce(ctx); err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			// A request that the account may not make gets no answer, only an error on the connection.
			if last := r.nc.LastError(); errors.Is(last, nats.ErrPermissionViolation) {
				err = fmt.Errorf("%w: %w", err, last)
			}
			r.mu.Lock()
			r.report(err, time.Now())
			r.mu.Unlock()
		}
		_ = backoff.Sleep(ctx, retry.Delay(failures)) // the loop's condition sees an ended ctx
	}
}

// watchOnce starts a watch, and returns when it has been abandoned.
func (r *runner) watchOnce(ctx context.Context) error {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	asking, cancel := context.WithTimeout(ctx, max(requestTimeout, r.opts.Lease))
	defer cancel()
	info, err := describeBucket(asking, r.js, r.opts)
	if err != nil {
		return err
	}
	w := &watch{subject: r.inbox + "watch." + nuid.Next(), info: info, asked: time.Now(), abandon: abandon}
	sub, err := r.nc.ChanSubscribe(w.subject, r.messages)
	if err != nil {
		return err
	}
	// The server removes the consumer soon after.
	defer sub.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	r.adopt(w)
	_, err = r.js.CreatePushConsumer(asking, info.Config.Name, jetstream.ConsumerConfig{
		Description:       "sr election",
		DeliverSubject:    w.subject,
		DeliverPolicy:     jetstream.DeliverLastPerSubjectPolicy,
		FilterSubject:     r.keys + ">",
		AckPolicy:         jetstream.AckNonePolicy,
		InactiveThreshold: 5 * time.Second,
		MemoryStorage:     true,
		Replicas:          1,
	})
	r.mu.Lock()
	w.running, w.owed, r.unwatchable = err == nil && ctx.Err() == nil, time.Time{}, err != nil
	r.mu.Unlock()
	r.changed.Raise()
	if err != nil {
		return fmt.Errorf("create a consumer, without which a takeover waits for the TTL: %w", err)
	}
	<-ctx.Done()
	return nil
}

// adopt makes w the watch whose messages count.
func (r *runner) adopt(w *watch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.watch; old == nil {
		w.first = true
		// The watch clears lastWriteGone if it delivers that write.
		recentlyWritten := w.info.State.LastSeq > 0 && w.info.TimeStamp.Sub(w.info.State.LastTime) < foreignPatience
		r.view.arrival = arrival{at: w.asked, lastWriteGone: recentlyWritten}
	} else {
		recreated := !w.info.Created.Equal(old.info.Created) || w.info.State.LastSeq < old.revision
		r.view.restart(recreated, w.asked)
		if !recreated {
			w.revision = old.revision
		}
	}
	r.watch, r.beatAt = w, time.Time{}
	for _, c := range r.campaigns {
		c.round = time.Time{}
	}
	was := r.presence.lease
	if r.presence.fit(r.opts.Lease, w.info.Config.MaxAge); r.presence.lease < was {
		r.log.Warn("the bucket's TTL shortens the election lease", "ttl", r.presence.ttl, "lease", r.presence.lease)
	}
	r.changed.Raise()
}

// deliver takes in a message from the watch, and reports whether it calls for a decision.
func (r *runner) deliver(msg *nats.Msg, now time.Time) bool {
	w := r.watch
	meta, err := msg.Metadata()
	if err != nil || meta.Sequence.Consumer != w.delivered+1 {
		w.replace()
		return false
	}
	if meta.Sequence.Stream != w.revision+1 {
		w.skipped = now
	}
	w.delivered, w.revision, w.owed = meta.Sequence.Consumer, meta.Sequence.Stream, time.Time{}
	if w.first && w.revision == w.info.State.LastSeq {
		r.view.arrival.lastWriteGone = false
	}

	key := strings.TrimPrefix(msg.Subject, r.keys)
	id, isPresence := strings.CutPrefix(key, presencePrefix)
	if !isPresence {
		return r.observeKey(key, decodeHolder(msg), w.written(meta, now))
	}
	if deleted(msg.Header) {
		// A marker that the server leaves on expiry says nothing about the process.
		return id != r.id && msg.Header.Get(holderHeader) != "" && r.view.observeFarewell(id, now)
	}
	b, err := decodeBeat(msg.Data)
	if err != nil {
		return false
	}
	if id != r.id {
		return r.view.observeBeat(id, b, w.written(meta, now))
	}
	// A skipped write may have been a peer's beat, whose replacement is yet to come.
	if w.echoed = r.started.Add(b.Sent); w.echoed.After(w.skipped) {
		r.view.heard = w.echoed
	}
	return true
}

// observeKey records the watch's latest write, and reports whether the key's holder changed.
func (r *runner) observeKey(key string, h holder, written time.Time) bool {
	if h.taken && h.node == "" && r.view.arrival.at.Sub(written) < foreignPatience {
		r.view.arrival.foreignActive = true
	}
	e := r.view.entry(key)
	e.missed = r.watch.skipped.After(e.seen)
	return e.observe(h, r.watch.revision, written)
}

// written returns a time on this machine by which a message had been stored, so
// that a process which starts long after a crash need not wait out a lease. It
// compares only readings of the clock of the server that leads the bucket.
func (w *watch) written(meta *nats.MsgMetadata, now time.Time) time.Time {
	stored := meta.Timestamp
	if c := w.info.Cluster; c != nil && len(c.Replicas) > 0 {
		if c.LeaderSince == nil {
			return now
		}
		stored = later(stored, *c.LeaderSince)
	}
	if !w.first || meta.Sequence.Stream > w.info.State.LastSeq || !stored.Before(w.info.TimeStamp) {
		return now
	}
	return w.asked.Add(stored.Sub(w.info.TimeStamp))
}
