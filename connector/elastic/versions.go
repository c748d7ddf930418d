package elastic

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
)

const (
	maxVersion = math.MaxInt64
	// maxSteps is how many of the source's clock steps are remembered. Only those not yet confirmed matter.
	maxSteps = 4096
	// maxLead is how far a source's clock may run ahead of ours.
	maxLead = 10 * time.Minute
)

// versions gives each message its external version: its time at the source, in
// nanoseconds, plus the source's own version.
//
// The source's version alone begins again when the source is recreated or
// restored, and new data would pass for a replay. The time goes on rising
// through both, while the source's version orders messages of one instant. The
// sum needs no stored state, so every node works out the same one.
//
// When the source's clock steps back, the time is held where it was until the
// clock has caught up.
type versions struct {
	origin connector.Origin
	// newest and latest are the highest sequence and time so far, and highest the highest version.
	newest, latest, highest uint64
	steps                   []step
}

// step says that from a sequence on, no time counts as earlier than floor.
type step struct{ from, floor uint64 }

// begin starts an attempt.
func (v *versions) begin(origin connector.Origin) {
	switch {
	case origin.Identity == v.origin.Identity:
	case origin.Created.After(v.origin.Created):
		*v = versions{origin: origin, latest: v.highest, highest: v.highest}
	default:
		*v = versions{origin: origin}
	}
}

// of returns the version of m, or 0 for none. Within an attempt it must see messages in source order.
func (v *versions) of(m *connector.Message) uint64 {
	if m.Version == 0 {
		return 0
	}
	at, seq := max(nanoseconds(m.Time), nanoseconds(v.origin.Created)), m.Position.Seq
	switch {
	case at > v.latest:
		if seq <= v.newest {
			// A new message under an old number: the source was restored.
			v.steps = slices.DeleteFunc(v.steps, func(s step) bool { return s.from >= seq })
		}
		v.newest, v.latest = seq, at
	case seq > v.newest:
		v.newest = seq
		if last := len(v.steps) - 1; at < v.latest && (last < 0 || v.steps[last].floor < v.latest) {
			v.steps = append(v.steps[max(0, len(v.steps)-maxSteps):], step{from: seq, floor: v.latest})
		}
	}
	if after, _ := slices.BinarySearchFunc(v.steps, seq+1, func(s step, seq uint64) int { return cmp.Compare(s.from, seq) }); after > 0 {
		at = max(at, v.steps[after-1].floor)
	}
	version := at + min(m.Version, maxVersion)
	v.highest = max(v.highest, version)
	return version
}

func nanoseconds(t time.Time) uint64 {
	if t.Unix() <= 0 {
		return 0
	}
	return uint64(max(t.UnixNano(), 0))
}

// fromTheFuture reports whether no later message of this source can have given a
// document the version held, which then would pass every change off as a replay.
func fromTheFuture(held, ours uint64, m *connector.Message, now time.Time) bool {
	return held > max(ours, nanoseconds(now)+m.Version)+uint64(maxLead)
}
