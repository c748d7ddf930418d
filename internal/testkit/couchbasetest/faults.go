package couchbasetest

import "math"

// The reasons for which a stream ends.
const (
	endOK           = 0
	endStateChanged = 2
	endTooSlow      = 4
	endFilterEmpty  = 7
)

// Copy names some of the copies of each vBucket.
type Copy int

// The copies of a vBucket.
const (
	Active Copy = 1 << iota
	Replica
)

// PausePersistence keeps later writes from the disks of these copies.
func (b *Bucket) PausePersistence(copies Copy) {
	b.eachVBucket(func(_ int, v *vbucket) {
		if copies&Active != 0 {
			v.activeLimit = min(v.activeLimit, v.high())
		}
		if copies&Replica != 0 {
			v.replicaLimit = min(v.replicaLimit, v.high())
		}
	})
}

// ResumePersistence lets every copy catch up.
func (b *Bucket) ResumePersistence() {
	b.eachVBucket(func(_ int, v *vbucket) { v.activeLimit, v.replicaLimit = math.MaxUint64, math.MaxUint64 })
}

// FailOver makes each replica active. What it had not persisted is lost.
func (b *Bucket) FailOver() {
	b.eachVBucket(func(id int, v *vbucket) {
		v.truncate(v.replicaLimit)
		v.activeLimit, v.replicaLimit = math.MaxUint64, math.MaxUint64
		b.promote(id)
	})
}

// Move hands vBuckets over to their replicas, as a rebalance does, with nothing lost.
func (b *Bucket) Move(vbuckets ...int) {
	b.change(func() {
		for _, id := range vbuckets {
			b.promote(id)
		}
	})
}

// LoseAfter takes a vBucket back to seqno, although more was persisted.
func (b *Bucket) LoseAfter(vbucket int, seqno uint64) {
	b.change(func() {
		b.vbuckets[vbucket].truncate(seqno)
		b.promote(vbucket)
	})
}

func (b *Bucket) promote(id int) {
	v := b.vbuckets[id]
	if v.replica >= 0 {
		v.active, v.replica = v.replica, v.active
	}
	v.branch()
	b.cluster.revision++
	b.endStreams(id, endStateChanged)
}

// Flush empties the bucket, and starts every history afresh.
func (b *Bucket) Flush() {
	b.eachVBucket(func(id int, v *vbucket) {
		*v = *newVBucket(v.active, v.replica)
		b.endStreams(id, endStateChanged)
	})
}

// PurgeTombstones forgets every deletion so far.
func (b *Bucket) PurgeTombstones() {
	b.eachVBucket(func(_ int, v *vbucket) {
		for _, it := range v.latest {
			if it.opcode != opMutation {
				v.purged = max(v.purged, it.seqno)
			}
		}
	})
}

// EndSlowStreams ends every stream as too slow, and answers the next few requests for one with a temporary failure.
func (b *Bucket) EndSlowStreams() {
	b.eachVBucket(func(id int, _ *vbucket) {
		b.endStreams(id, endTooSlow)
		b.busyRequests = 10
	})
}

// LimitSnapshots cuts all but a stream's first backfill into snapshots of at most
// span sequence numbers, so that a key's older states are sent too.
func (b *Bucket) LimitSnapshots(span uint64) { b.change(func() { b.snapshotSpan = span }) }

// MakeEphemeral has the bucket persist nothing.
func (b *Bucket) MakeEphemeral() { b.change(func() { b.ephemeral = true }) }

func (b *Bucket) eachVBucket(edit func(id int, v *vbucket)) {
	b.change(func() {
		for id, v := range b.vbuckets {
			edit(id, v)
		}
	})
}

func (b *Bucket) endStreams(vbucket int, reason uint32) {
	for s := range b.cluster.sessions {
		if s.producer != nil && s.bucket == b {
			s.producer.end(uint16(vbucket), reason)
		}
	}
}
