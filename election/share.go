package election

import "time"

// claimGrace is how long a vacant key is left to the process whose turn it is.
const claimGrace = 250 * time.Millisecond

// members returns this process and the peers that pass the test, each with its load.
func (r *runner) members(test func(*peer) bool) (byID map[string]*member, all []*member) {
	me := &member{id: r.id, wants: digestSet(r.wants)}
	byID, all = map[string]*member{r.id: me}, []*member{me}
	for id, p := range r.view.peers {
		if test(p) {
			byID[id] = &member{id: id, wants: p.wants}
			all = append(all, byID[id])
		}
	}
	heartbeats := HeartbeatKey(r.opts.Site)
	for key, e := range r.view.entries {
		node, c := e.node, r.campaigns[key]
		if c != nil && node == r.id && c.successor != "" {
			node = c.successor
		}
		if m := byID[node]; m != nil && key != heartbeats {
			m.load++
		}
	}
	return byID, all
}

// fill claims this process's share of the vacant keys, and those that others leave lying.
func (r *runner) fill(now time.Time) {
	_, members := r.members(func(p *peer) bool { return p.responsive(now) })
	heartbeats := HeartbeatKey(r.opts.Site)
	for _, c := range r.inOrder() {
		if c.vacant.IsZero() {
			continue
		}
		turn := assign(members, c.digest)
		if turn != nil && c.key != heartbeats {
			turn.load++
		}
		var grace time.Duration
		switch {
		case turn == nil && c.yielded: // any other that rests goes first
			grace = 2 * claimGrace
		case turn == nil || turn.id == r.id:
		case c.yielded: // however far away the other is
			grace = max(claimGrace, r.presence.lease)
		default:
			grace = claimGrace
		}
		if now.Sub(c.vacant) >= grace {
			r.claim(c, now)
		}
	}
}

// grope campaigns as Choria Stream Replicator does, which is all that an account
// with no right to a consumer can do: it creates the keys that have expired.
func (r *runner) grope(interval time.Duration, now time.Time) {
	if now.Sub(r.gropedAt) < interval {
		return
	}
	r.gropedAt = now
	for _, c := range r.inOrder() {
		if c.entry.node != r.id && c.tenure == nil && c.ctx.Err() == nil && !now.Before(c.entry.busy) {
			r.putAt(write{sent: now, key: c.key, entry: c.entry, holder: r.holderFor(c)})
		}
	}
}

// shed asks work to drain for each key that this process should hand to another.
func (r *runner) shed(now time.Time) {
	byID, members := r.members(func(p *peer) bool { return p.responsive(now) && p.settled() })
	heartbeats, own := HeartbeatKey(r.opts.Site), map[digest]*campaign{}
	for _, c := range r.inOrder() {
		m := byID[c.entry.node]
		switch {
		case m == nil || c.key == heartbeats:
		case m.id != r.id:
			m.keys = append(m.keys, c.digest)
		case c.working() && c.successor == "" && c.ctx.Err() == nil:
			m.keys, own[c.digest] = append(m.keys, c.digest), c
		}
	}
	for _, m := range rebalance(members) {
		if m.from.id == r.id {
			c := own[m.key]
			r.log.Info("handing over to a node with fewer keys", "key", c.key, "to", r.view.peers[m.to.id].Host)
			c.successor = m.to.id
			c.tenure.stop(errMoving)
		}
	}
}
