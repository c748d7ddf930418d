package election

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	requestTimeout = 3 * time.Second
	// watchTimeout is how far a watch may trail the bucket's acks before it is replaced.
	watchTimeout = time.Second
)

// watch is a consumer that delivers the bucket's keys, then each write, in order.
type watch struct {
	subject  string
	info     *jetstream.StreamInfo
	asked    time.Time // when info arrived
	first    bool      // of this process
	imported bool      // the bucket is in another account
	abandon  context.CancelFunc

	running   bool      // the consumer exists, as far as is known
	delivered uint64    // a push consumer's sequence
	revision  uint64    // the bucket's
	skipped   time.Time // when it last passed over a write that had been replaced
	skippedTo uint64    // the revision of that write
	echoed    time.Time // when this process sent the last of its beats that was delivered
	owed      time.Time // since when it has delivered nothing, though a beat was stored
}

// update is a write to the bucket, as a watch delivers it.
type update struct {
	msg      *nats.Msg
	revision uint64
	stored   time.Time // by the server's clock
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
	conn, err := r.nc.Current()
	if err != nil {
		return err
	}
	defer conn.Release()
	bucket := jsapi.Stream{Conn: conn, Name: "KV_" + r.opts.Bucket}
	info, err := describeBucket(asking, bucket, r.opts)
	if err != nil {
		return err
	}
	w := &watch{subject: r.inbox + "watch." + nuid.Next(), info: info, asked: time.Now(), imported: conn.Imported(), abandon: abandon}
	if w.imported {
		return r.pull(ctx, asking, bucket, w)
	}
	return r.push(ctx, asking, bucket, w)
}

// adopt makes w the watch whose messages count.
func (r *runner) adopt(w *watch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.watch; old == nil {
		w.first = true
		// The watch clears lastWriteGone if it delivers that write.
		recentlyWritten := w.info.State.LastSeq > 0 && w.info.TimeStamp.Sub(w.info.State.LastTime) < foreignTimeout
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
	r.presence.fit(r.opts.Lease, w.info.Config.MaxAge)
	if r.presence.lease < was {
		r.log.Warn("the bucket's TTL shortens the election lease", "ttl", r.presence.ttl, "lease", r.presence.lease)
	}
	r.changed.Raise()
}

// deliver takes in a write from the watch, and reports whether it calls for a decision.
func (r *runner) deliver(u update, now time.Time) bool {
	w, msg := r.watch, u.msg
	if u.revision != w.revision+1 {
		w.skipped, w.skippedTo = now, u.revision-1
	}
	w.revision, w.owed = u.revision, time.Time{}
	if w.first && w.revision == w.info.State.LastSeq {
		r.view.arrival.lastWriteGone = false
	}

	key := strings.TrimPrefix(msg.Subject, r.keys)
	id, isPresence := strings.CutPrefix(key, presencePrefix)
	if !isPresence {
		return r.observeKey(key, decodeHolder(msg), w.written(u, now))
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
		return r.view.observeBeat(id, b, w.written(u, now))
	}
	w.echoed = r.started.Add(b.Sent)
	// A skipped write may have been a peer's beat, whose replacement is yet to come.
	if w.echoed.After(w.skipped) {
		r.view.heard = w.echoed
	}
	return true
}

// observeKey records the watch's latest write, and reports whether the key's holder changed.
func (r *runner) observeKey(key string, h holder, written time.Time) bool {
	if h.taken && h.node == "" && r.view.arrival.at.Sub(written) < foreignTimeout {
		r.view.arrival.foreignActive = true
	}
	e := r.view.entry(key)
	// What had been replaced before the watch began hides nothing: it showed each key as it then was.
	e.missed = r.watch.skippedTo > max(e.revision, r.watch.info.State.LastSeq)
	return e.observe(h, r.watch.revision, written)
}

// written returns a time on this machine by which a message had been stored, so
// that a process which starts long after a crash need not wait out a lease. It
// compares only readings of the clock of the server that leads the bucket.
func (w *watch) written(u update, now time.Time) time.Time {
	stored := u.stored
	if c := w.info.Cluster; c != nil && len(c.Replicas) > 0 {
		if c.LeaderSince == nil {
			return now
		}
		stored = later(stored, *c.LeaderSince)
	}
	if !w.first || u.revision > w.info.State.LastSeq || !stored.Before(w.info.TimeStamp) {
		return now
	}
	return w.asked.Add(stored.Sub(w.info.TimeStamp))
}
