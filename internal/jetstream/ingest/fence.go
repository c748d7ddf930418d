package ingest

import "time"

// No lease stops a frozen process, or bytes that are already on the link, so writers are fenced at
// the target. An open batch is ended by its successor. One that is not open yet cannot be, so its
// first message has a precondition: it is stored only if the stream is as its writer last saw it.
//
// If other publishers write to that message's subject so often that the precondition keeps failing,
// it is dropped, and the message's id has to do. An id stops a competing writer only if both use it.
// So it goes with the precondition whenever anything has been written since the last copy.

const (
	// maxRefusals is how often a precondition may fail before it is dropped.
	maxRefusals = 3
	// crowdedFor is how long preconditions then stay dropped.
	crowdedFor = 30 * time.Second
	// surveyInterval is how often a crowded stream is searched while every copy has its id.
	surveyInterval = time.Second
)

// fence is what a writer knows about the stream's other writers.
type fence struct {
	// checkedTo is the sequence up to which the stream holds no copy that this writer does not know of.
	checkedTo uint64
	checkedAt time.Time
	// lastCopyAt is the newest copy's sequence, or less.
	lastCopyAt uint64
	// afterBare says that the newest copy is bare, so that a competitor may take it for a stranger's.
	afterBare bool
	// shared says that others write to the stream. Until crowdedUntil, they are taken to write to the flow's very subjects without pause.
	shared       bool
	crowdedUntil time.Time
	// inherited is an earlier writer's batch that a new stream leader would revive.
	// Only a commit that is stored under its id ends it on every replica.
	inherited string
}

func (f *fence) crowded(now time.Time) bool { return now.Before(f.crowdedUntil) }

// refused notes that a precondition has failed, so many times in a row.
func (f *fence) refused(times int, now time.Time) {
	f.shared = true
	if times > maxRefusals {
		f.crowdedUntil = now.Add(crowdedFor)
	}
}

// surveyed takes in a survey, and gives the precondition that it allows.
func (f *fence) surveyed(s Surveyed, transforms bool, now time.Time) Precondition {
	if s.Searched {
		f.shared = s.CheckedTo > f.checkedTo
		f.checkedTo, f.checkedAt = s.CheckedTo, now
	}
	if transforms {
		return Precondition{OfStream, f.checkedTo}
	}
	// The subject is literal: a replicated stream checks a wildcard without regard to writes in flight.
	return Precondition{OfSubject, s.SubjectSeq}
}

// guard chooses how a first message is protected.
func (f *fence) guard(expected Precondition, now time.Time) Guard {
	othersWroteSince := expected.Seq > f.lastCopyAt
	if othersWroteSince && f.crowded(now) {
		return Guard{ID: true}
	}
	return Guard{Precondition: expected, ID: othersWroteSince || f.afterBare}
}

// isExclusive reports whether no competing copy can be before a first message, once that is stored.
// A competitor would have had to store the same message first. If that is bare, it may have done so unseen.
func isExclusive(guard Guard, first Item) bool { return guard.Precondition.Header != "" && !first.Bare }

// stored notes a copy at seq. If it was exclusive, no competing copy can be before it.
func (f *fence) stored(seq uint64, exclusive bool) {
	f.lastCopyAt = max(f.lastCopyAt, seq)
	if exclusive || seq == f.checkedTo+1 {
		f.checkedTo = max(f.checkedTo, seq)
	}
}
