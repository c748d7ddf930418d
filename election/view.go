package election

import (
	"bytes"
	"time"
)

// foreignTimeout is the least silence after which a key is taken from another
// program. Choria Stream Replicator renews every 250 to 750 ms, and stops when that fails.
const foreignTimeout = 2 * time.Second

// view is what this process knows of the bucket. It is told the time, which is
// always this machine's.
type view struct {
	self    string // this process's id
	entries map[string]*entry
	peers   map[string]*peer // by process id; this process is not among them
	// timeout is the silence allowed to a holder that has stated no lease.
	timeout time.Duration
	// heard is a moment before which every write is known: when this process
	// sent the last of its own beats that the watch has brought back.
	heard time.Time
	// since is when this process last got through to the bucket after failing
	// to. Silence before then may have been the bucket's fault, and is not counted.
	since   time.Time
	arrival arrival
}

// entry is the last known state of a key.
type entry struct {
	holder
	digest   digest
	revision uint64
	seen     time.Time
	// doubted marks what an earlier watch showed. It may have expired since.
	doubted bool
	// missed says that the watch may have passed over a later write to the key.
	missed bool
	// suspects is set while the key is removed.
	suspects suspects
	// busy is when it may be written again, if the last write is not answered first.
	busy time.Time
	// refused is since when the bucket has denied that this is the key's revision.
	refused time.Time
}

// peer is another process with a presence key.
type peer struct {
	beat
	wants, spare map[digest]bool
	seen         time.Time
	steady       time.Time // since when it has been heard without a break, wanting the same keys
	gone         bool      // it has left, and runs no work
}

func newView(self string, lease time.Duration) view {
	return view{self: self, entries: map[string]*entry{}, peers: map[string]*peer{}, timeout: max(lease, foreignTimeout)}
}

func (v *view) entry(key string) *entry {
	e := v.entries[key]
	if e == nil {
		e = &entry{digest: digestOf(key)}
		v.entries[key] = e
	}
	return e
}

// observe records a revision of the key, and reports whether its holder changed.
func (e *entry) observe(h holder, revision uint64, at time.Time) bool {
	if revision < e.revision {
		return false
	}
	if revision == e.revision {
		e.doubted = false
		return false
	}
	if h.removed {
		e.suspects = e.suspectsOfRemoval()
	} else {
		e.suspects = suspects{}
	}
	changed := e.holder != h
	e.doubted, e.missed = false, false
	e.holder, e.revision, e.seen, e.refused = h, revision, at, time.Time{}
	return changed
}

// observeBeat records a peer's beat, and reports whether the keys it wants changed.
func (v *view) observeBeat(id string, b beat, at time.Time) bool {
	p := v.peers[id]
	if p == nil {
		p = &peer{}
		v.peers[id] = p
	} else if p.Sent == b.Sent {
		return false // a new watch has shown it again
	}
	changed := !bytes.Equal(p.Wants, b.Wants)
	if changed {
		p.wants = digestSet(b.Wants)
	}
	if !bytes.Equal(p.Spare, b.Spare) {
		p.spare = digestSet(b.Spare)
	}
	if changed || b.Blind || at.Sub(p.seen) > b.Lease {
		p.steady = at
	}
	p.beat, p.seen, p.gone = b, at, false
	return changed
}

// observeFarewell records that a peer has left, and reports whether that is news.
func (v *view) observeFarewell(id string, at time.Time) bool {
	if p := v.peers[id]; p != nil && p.gone {
		return false
	}
	v.peers[id] = &peer{gone: true, seen: at}
	return true
}

// restart prepares for a new watch, on a new bucket if recreated is set.
// Holders are remembered, so that they have a lease in which to write their keys again.
func (v *view) restart(recreated bool, now time.Time) {
	for _, e := range v.entries {
		e.doubted, e.seen, e.refused = true, now, time.Time{}
		if recreated {
			e.revision = 0
		}
	}
}

// deadline is when the key's holder must have stopped, unless it is heard again. It is zero if there is none to wait for.
func (v *view) deadline(e *entry) time.Time {
	if !e.taken {
		return v.removalDeadline(e)
	}
	last, timeout := later(e.seen, v.since), v.timeout
	if p := v.peers[e.node]; p != nil {
		if p.gone {
			return time.Time{}
		}
		timeout = p.Lease
		if !e.doubted && e.term != 0 { // or else the holder has to write the key itself
			last = later(last, p.seen)
		}
	}
	return last.Add(timeout)
}

// vacant reports whether nobody can be working under the key.
func (v *view) vacant(e *entry) bool {
	deadline := v.deadline(e)
	return deadline.IsZero() || v.heard.After(deadline)
}

// responsive reports whether the peer can be expected to take a key now.
func (p *peer) responsive(now time.Time) bool { return !p.gone && now.Sub(p.seen) < p.Lease/2 }

// settled reports whether the peer has been up long enough to be worth moving a key to.
func (p *peer) settled() bool { return p.seen.Sub(p.steady) >= min(p.Lease/2, time.Second) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
