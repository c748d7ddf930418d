package couchbasetest

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// item is what one sequence number stands for.
type item struct {
	key        documentKey
	seqno, cas uint64
	// opcode is how a stream sends it.
	opcode, datatype byte
	value            []byte
	// attributes are the extended ones, by name.
	attributes map[string]string
	// event is the kind of a system event.
	event uint32
	// replacedAt is the sequence number of the key's next item, or 0.
	replacedAt uint64
}

// branch is an entry of the failover log.
type branch struct{ uuid, seqno uint64 }

type vbucket struct {
	// active and replica are nodes. replica is -1 if there is none.
	active, replica int
	// items[n] has the sequence number n+1.
	items  []*item
	latest map[documentKey]*item
	// branches has the newest first.
	branches       []branch
	purged, maxCAS uint64
	// activeLimit and replicaLimit are the most that each copy may persist.
	activeLimit, replicaLimit uint64
}

func newVBucket(active, replica int) *vbucket {
	v := &vbucket{active: active, replica: replica, latest: map[documentKey]*item{}, activeLimit: math.MaxUint64, replicaLimit: math.MaxUint64}
	v.branch()
	return v
}

func (v *vbucket) high() uint64 { return uint64(len(v.items)) }

// add gives an item its sequence number, and a CAS from a hybrid logical clock unless it has one.
func (v *vbucket) add(it *item) {
	if it.cas == 0 {
		it.cas = max(uint64(time.Now().UnixNano())&^0xffff, v.maxCAS+1)
	}
	v.maxCAS = max(v.maxCAS, it.cas)
	v.items = append(v.items, it)
	it.seqno = v.high()
	if it.opcode == opSystemEvent {
		return
	}
	if earlier := v.latest[it.key]; earlier != nil {
		earlier.replacedAt = it.seqno
	}
	v.latest[it.key] = it
}

// live returns nil for a key that is absent or deleted.
func (v *vbucket) live(key documentKey) *item {
	if it := v.latest[key]; it != nil && it.opcode == opMutation {
		return it
	}
	return nil
}

// truncate forgets all after seqno.
func (v *vbucket) truncate(seqno uint64) {
	kept := v.items[:min(seqno, v.high())]
	v.items, v.latest = nil, map[documentKey]*item{}
	for _, it := range kept {
		it.replacedAt = 0
		v.add(it)
	}
	v.purged = min(v.purged, v.high())
}

// branch starts a new history at the present end.
func (v *vbucket) branch() {
	v.branches = slices.DeleteFunc(v.branches, func(b branch) bool { return b.seqno > v.high() })
	v.branches = slices.Insert(v.branches, 0, branch{1 + rand.Uint64N(1<<48), v.high()})
}

// endOf is the last sequence number that a history shares with the present one.
func (v *vbucket) endOf(uuid uint64) (seqno uint64, known bool) {
	switch i := slices.IndexFunc(v.branches, func(b branch) bool { return b.uuid == uuid }); i {
	case -1:
		return 0, false
	case 0:
		return v.high(), true
	default:
		return v.branches[i-1].seqno, true
	}
}

func (v *vbucket) failoverLog() (log fields) {
	for _, b := range v.branches {
		log = log.u64(b.uuid).u64(b.seqno)
	}
	return log
}

// rollback applies the rules of rollback.md to a stream request.
func (v *vbucket) rollback(uuid, start, snapshotStart, snapshotEnd uint64) (to uint64, needed bool) {
	switch start {
	case 0:
		return 0, false
	case snapshotEnd:
		snapshotStart = start
	case snapshotStart:
		snapshotEnd = start
	}
	shared, known := v.endOf(uuid)
	if !known || snapshotStart < v.purged {
		return 0, true
	}
	return min(shared, snapshotStart), snapshotEnd > shared
}
