package election

import (
	"bytes"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// forgetAfter is how long a process that has stopped is remembered.
	forgetAfter = time.Minute
	// maxUnanswered writes hold further claims back. A beat that waited behind
	// many more, and behind all the work that they start, would cost the lease.
	maxUnanswered = 1024
)

// decide sends whatever the view and the time call for.
func (r *runner) decide(now time.Time) {
	maps.DeleteFunc(r.pending, func(_ string, w write) bool { return now.Sub(w.sent) > r.presence.lease })
	if r.leaving {
		r.depart(now)
		return
	}
	// The beat goes first: a key that is released is then no longer asked for.
	r.beatIfDue(now)
	r.releaseUnwanted(now)
	if r.presence.held == nil {
		return
	}
	interval, vacancies := r.presence.renewalInterval(len(r.campaigns)), false
	for _, c := range r.inOrder() {
		c.metrics.interval.Set(interval.Seconds())
		r.tend(c, interval, now)
		if c.entry.node == r.id || !r.view.vacant(c.entry) {
			c.vacant = time.Time{}
			continue
		}
		vacancies = true
		if c.vacant.IsZero() {
			c.vacant = now
		}
	}
	switch {
	case r.unwatchable:
		r.grope(interval, now)
	case !r.watch.current():
	case vacancies:
		r.fill(now)
	case len(r.view.peers) > 0 && now.Sub(r.movedAt) >= r.presence.beatInterval():
		r.movedAt = now
		r.shed(now)
	}
	if now.Sub(r.sweptAt) >= forgetAfter {
		r.sweptAt = now
		r.sweep()
	}
}

// beatIfDue beats on time, when the keys asked for change, and when a holder is
// overdue: only a beat that comes back can prove its silence.
func (r *runner) beatIfDue(now time.Time) {
	wants, overdue := make([]byte, 0, len(r.wants)), false
	r.spare = r.spare[:0]
	for _, c := range r.inOrder() {
		if c.asking(now) {
			wants = c.digest.appendTo(wants)
		} else if c.ctx.Err() == nil && c.resting.Sub(now) < c.rest-firstRest {
			r.spare = c.digest.appendTo(r.spare)
		}
		if e := c.entry; e.node != r.id {
			deadline := r.view.deadline(e)
			overdue = overdue || now.After(deadline) && !r.view.vacant(e)
		}
	}
	// Half a tick early rather than most of one late.
	since := now.Add(r.presence.tick() / 2).Sub(r.beatAt)
	if !bytes.Equal(wants, r.wants) || since >= r.presence.beatInterval() ||
		overdue && r.watch.current() && since >= r.presence.tick() {
		r.wants = wants
		r.beat(now)
	}
}

// releaseUnwanted deletes the keys that name this process and have no campaign.
func (r *runner) releaseUnwanted(now time.Time) {
	for key, e := range r.view.entries {
		if e.node == r.id && r.campaigns[key] == nil {
			r.put(key, e, holder{}, now)
		}
	}
}

// tend acts on a key that this process holds or is named in.
func (r *runner) tend(c *campaign, interval time.Duration, now time.Time) {
	e, mine := c.entry, r.holderFor(c)
	disputed := !e.refused.IsZero() && now.Sub(e.refused) > watchTimeout
	if disputed && r.watch.running {
		r.watch.replace()
	}
	switch {
	case c.working() && e.holder != mine:
		r.depose(c, "the key was deleted or taken")
	case c.working() && disputed:
		r.depose(c, "the bucket refuses to renew the key")
	case c.working():
		if now.Sub(c.round) >= interval && r.put(c.key, e, mine, now) {
			c.round = now
			c.metrics.asLeader.Inc()
		}
	case c.tenure != nil || c.ctx.Err() != nil:
		// Lead has yet to say that work has returned.
	case e.node != r.id:
		c.successor, c.yielded = "", c.yielded && !e.taken
		if now.Sub(c.round) >= interval {
			c.round = now
			c.metrics.asCandidate.Inc()
		}
	case e.holder == mine && !disputed:
		r.begin(c, now)
	case !c.asking(now):
		r.put(c.key, e, holder{}, now)
	default:
		if p := r.view.peers[c.successor]; p != nil && p.responsive(now) && p.wants[c.digest] {
			r.put(c.key, e, holder{taken: true, host: p.Host, node: c.successor}, now)
		} else {
			r.claim(c, now)
		}
	}
}

func (r *runner) holderFor(c *campaign) holder {
	return holder{taken: true, host: r.opts.Host, node: r.id, term: c.term}
}

func (r *runner) claim(c *campaign, now time.Time) {
	if len(r.pending) < maxUnanswered && c.tenure == nil && c.ctx.Err() == nil && r.put(c.key, c.entry, r.holderFor(c), now) {
		c.metrics.asCandidate.Inc()
	}
}

// depart releases the keys, for the sake of other programs, and the presence.
// If any work has yet to return, the lease is left to run out instead.
func (r *runner) depart(now time.Time) {
	if r.left {
		return
	}
	unanswered := false
	for _, w := range r.pending {
		unanswered = unanswered || w.entry != nil && w.holder.taken
	}
	r.releaseUnwanted(now)
	if unanswered {
		return
	}
	r.left = true
	for _, c := range r.campaigns {
		if c.tenure != nil {
			return
		}
	}
	r.farewell(now)
}

// sweep forgets what the bucket has, and in a bucket with no TTL removes the presence of stopped processes.
func (r *runner) sweep() {
	ttl := r.presence.ttl
	for id, p := range r.view.peers {
		if r.view.heard.Sub(p.seen) < forgetAfter+p.Lease {
			continue
		}
		delete(r.view.peers, id)
		if ttl == 0 {
			r.outbox = append(r.outbox, purgeRequest(r.watch.info.Config.Name, r.keys+presencePrefix+id, r.inbox+"ack.purge"))
		}
	}
	maps.DeleteFunc(r.view.entries, func(key string, e *entry) bool {
		return ttl > 0 && r.campaigns[key] == nil && r.view.heard.Sub(e.seen) > forgetAfter+ttl
	})
}

func purgeRequest(stream, subject, reply string) *nats.Msg {
	return &nats.Msg{Subject: "$JS.API.STREAM.PURGE." + stream, Reply: reply, Data: fmt.Appendf(nil, `{"filter":%q}`, subject)}
}
