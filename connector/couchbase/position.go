package couchbase

import (
	"errors"

	"github.com/couchbase/gocbcore/v10"
)

// position is where a flow stands in one vBucket. It is stored data: its JSON names never change.
type position struct {
	// UUID names the history that Seqno is in.
	UUID  uint64 `json:"uuid,string,omitempty"`
	Seqno uint64 `json:"seqno,omitempty"`
	// SnapshotStart and SnapshotEnd enclose Seqno.
	SnapshotStart uint64 `json:"snapshot_start,omitempty"`
	SnapshotEnd   uint64 `json:"snapshot_end,omitempty"`
	// Settled is a sequence number above Seqno up to which the target lacks no deletion, or 0.
	// A first pass has one, since it never sends what was deleted before it began.
	Settled uint64 `json:"settled,omitempty"`
	// Version is that of the last message.
	Version uint64 `json:"version,omitempty"`
}

// at is the position at the end of a snapshot, in the same history.
func (p position) at(seqno uint64) position {
	return position{UUID: p.UUID, Seqno: seqno, SnapshotStart: seqno, SnapshotEnd: seqno, Version: p.Version}
}

// reached is the sequence number up to which the target lacks no deletion.
func (p position) reached() uint64 { return max(p.Seqno, p.Settled) }

// past is the position after an event.
func (p position) past(e *event) position {
	if p.Seqno == 0 && p.Settled == 0 {
		p.Settled = e.snapshotEnd
	}
	if e.seqno >= p.Settled {
		p.Settled = 0
	}
	p.Seqno, p.SnapshotStart, p.SnapshotEnd = e.seqno, e.snapshotStart, e.snapshotEnd
	return p
}

// presentHistory is the UUID at the head of a failover log.
func presentHistory(log []gocbcore.FailoverEntry) (uint64, error) {
	if len(log) == 0 {
		return 0, errors.New("the server sent an empty failover log")
	}
	return uint64(log[0].VbUUID), nil
}
