// Package jetstream reads and writes NATS JetStream streams.
//
// From one stream to another, the target holds each selected message once and
// in source order, through kills, cut links, leader changes, frozen processes
// and other writers. Three things give that:
//
//   - Copies go in a fast batch that the server ends at the first gap, so the
//     target always holds a prefix of what was sent (batch.go).
//   - Each copy says where it came from, so the target itself tells where to go
//     on (resume.go). The source's durable keeps a floor for when it cannot (bookmark.go).
//   - A new writer ends its predecessor's batch, and begins with a write that
//     fails if anybody else got there first (fence.go).
//
// Where the target has discarded its newest copies, or cannot be read, a
// message may be repeated; docs/guarantees.md lists every limit.
//
// A [Source] and a [Target] last as long as their flow, and open a reader and a
// writer for each attempt. The files, by what they are about:
//
//   - Reading: source and reader; queue and acks for a stream that is read through its
//     durable; losses for what retention took first; recall for one message by its sequence.
//   - The position on the source: bookmark is what is saved, floor finds it, locate checks
//     it against a restored stream, durable and upkeep save it, position shows it to commands.
//   - Opening a target: target; create and listen for a missing stream or subject; joined
//     for ends that hear each other; leader for which server to write to.
//   - Resuming: resume decides, from what search finds and trail spares it. The
//     exceptions are lost (the target lacks a confirmed copy), refill (it was purged),
//     partial (a filtered sr copy came first) and repeats (the source is not a stream).
//   - Writing: writer; encoder and strings make a copy; run is the life of one batch, batch
//     its protocol, tail confirms its last few; alone does without batches; fence guards both.
//   - Two-way flows: circle and reach stop a copy with no room for a mark from going round.
//   - Buckets: tidy says when, and sweep and owners what, to purge after the source.
//   - sr check: check_source, check_target and check_room.
package jetstream

import (
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Options are what the replicator gives a JetStream end besides its [connector.Env].
type Options struct {
	Conns *natsconn.Pool
	// Buffer bounds how far a source reads ahead.
	Buffer *buffer.Share
	// Observer is never nil.
	Observer Observer

	// Transient leaves no consumer behind: the position is the target's alone.
	Transient bool
	// Spare takes nothing off a work queue, and reads it by message get.
	Spare bool
	// Selective says that the pipeline may drop messages that the source gives it.
	Selective bool
	// Remapped says that a mapping function may give any subject.
	Remapped bool
}

// Observer hears what happens at a JetStream source.
type Observer interface {
	// Missed counts messages that retention removed before they were copied.
	Missed(n uint64)
	ConsumerRecreated()
	AckFailed()
	MetadataUnparsable()
	// Rewound says that what was copied will be copied again, to a target that lost it.
	Rewound()
	// ReplayFrom is the source time from which messages that are already
	// copied are wanted again, as [connector.Replayed]; zero for none.
	ReplayFrom() time.Time
}

// probeInterval is how often an idle end is asked whether it is still there.
// The server forgets a batch after 10 s.
const probeInterval = 3 * time.Second

// untilProbe is about probeInterval. It ends on a beat that all flows share, so
// that a thousand idle ones wake the process, and its sockets, a few times a second.
func untilProbe() time.Duration {
	const beat = 250 * time.Millisecond
	return time.Until(time.Now().Add(probeInterval + beat).Truncate(beat))
}

// DurableName is the name of a flow's consumer on its source.
func DurableName(flow *config.Flow) string { return "SR_" + flow.Name }

// kvKind is what [subjects.Bucket] calls a key-value bucket.
const kvKind = "$KV"

// sameKindOfBucket reports whether a flow copies a bucket into a bucket.
func sameKindOfBucket(flow *config.Flow) bool {
	from, _ := subjects.Bucket(flow.Stream)
	to, _ := subjects.Bucket(flow.TargetStream)
	return from != "" && from == to && flow.SourceSettings == nil
}
