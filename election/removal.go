package election

import "time"

// This file decides how long to wait for a key that has gone although its holder
// did not release it. That holder works on until it notices. Choria Stream
// Replicator does this to its own leader: every node deletes the key as it exits.

// suspects are those who may still be working under a key that has gone.
type suspects struct {
	// foreign is another program, which notices at its next renewal.
	foreign bool
	// node is the process that held the key.
	node string
	// anyPeer says that the holder is not known, so it may be any peer that wants the key.
	anyPeer bool
}

// arrival is what a process's first watch tells of the time just before it. A
// purge or an expiry leaves no marker, so this is the only evidence of one.
type arrival struct {
	at time.Time
	// lastWriteGone says that the bucket's last write was recent, and is no longer there.
	lastWriteGone bool
	// foreignActive says that another program was renewing keys.
	foreignActive bool
}

// suspectsOfRemoval says who may be working once the key, as it is known now, has been removed.
func (e *entry) suspectsOfRemoval() suspects {
	s := e.suspects
	switch {
	case e.revision == 0 || e.doubted:
		return suspects{foreign: true, node: e.node, anyPeer: true}
	case e.taken:
		s = suspects{foreign: e.node == "", node: e.node}
	}
	s.foreign = s.foreign || e.missed
	return s
}

// removalDeadline is when all who may have held a key that is not taken must have stopped. It is zero if nobody may have.
func (v *view) removalDeadline(e *entry) time.Time {
	s, removed := e.suspects, e.seen
	upBefore := removed
	if e.revision == 0 && !e.removed {
		s = suspects{foreign: v.arrival.lastWriteGone || v.arrival.foreignActive, anyPeer: true}
		removed = v.arrival.at
		// Processes that start together must not wait for one another.
		upBefore = removed.Add(-foreignTimeout)
	}

	var deadline time.Time
	if s.foreign {
		deadline = later(removed, v.since).Add(foreignTimeout)
	}
	if s.node != "" && s.node != v.self && v.peers[s.node] == nil {
		deadline = later(deadline, later(removed, v.since).Add(v.timeout))
	}
	for id, p := range v.peers {
		mayHold := id == s.node || s.anyPeer && p.wants[e.digest] && p.started().Before(upBefore)
		if mayHold && !p.gone {
			deadline = later(deadline, later(removed, v.since).Add(p.noticeTime()))
		}
	}
	return deadline
}

// noticeTime is how long the peer can go on working under a key that has been
// removed: until its watch shows that, a renewal is refused, or its lease ends.
func (p *peer) noticeTime() time.Duration {
	refusal := foreignTimeout
	if p.Blind {
		refusal += time.Duration(len(p.wants)) * renewalSpacing
	}
	return max(p.Lease, refusal)
}

// started is a time by which the peer was running.
func (p *peer) started() time.Time { return p.seen.Add(-p.Sent) }
