package elastic

import (
	"fmt"
	"math"
	"time"

	"github.com/streamreplicator/sr/connector"
)

// An external version is a message's time at the source, in milliseconds, above
// the low bits of its sequence, above room for the server to count updates in.
//
// The sequence alone begins again when a source is recreated or restored. The
// time goes on rising through both, and needs no stored state, so every node
// works out the same version. But a clock can step back, so a conflict does not
// prove a replay: the low bits say which message to ask the source about.
const (
	sequenceBits = 18
	updateBits   = 3
	timeShift    = sequenceBits + updateBits
	maxUpdates   = 1<<updateBits - 1
	// cycle is how far apart two sequences with the same low bits are.
	cycle     = 1 << sequenceBits
	maxMillis = math.MaxInt64>>timeShift - 1
)

// versionOf returns 0 for a message that has no ordered version.
func versionOf(m *connector.Message) (uint64, error) {
	if m.Version == 0 {
		return 0, nil
	}
	millis := m.Time.UnixMilli()
	if millis <= 0 || millis > maxMillis {
		return 0, fmt.Errorf("the source's time %s makes no external version", m.Time.UTC().Format(time.RFC3339))
	}
	return uint64(millis)<<timeShift | sequenceOf(m)%cycle<<updateBits, nil
}

// sequenceOf prefers the number under which the source knows m: a mapping function may have changed its Version.
func sequenceOf(m *connector.Message) uint64 {
	if m.Position.Seq > 0 {
		return m.Position.Seq
	}
	return m.Version
}

func timeOf(version uint64) time.Time { return time.UnixMilli(int64(version >> timeShift)) }

// messageOf drops the count of updates, and so ends in the low bits of a sequence.
func messageOf(version uint64) uint64 { return version >> updateBits }

// above returns the least version over held that names the same sequence as ours.
func above(held, ours uint64) uint64 { return nextLike(messageOf(held), messageOf(ours)) << updateBits }

// nextLike returns the first number after n that has the low bits of like.
func nextLike(n, like uint64) uint64 { return n + 1 + (like-n-1)%cycle }
