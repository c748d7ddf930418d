package sampling

import (
	"sync/atomic"

	"github.com/streamreplicator/sr/idtrack"
)

// StreamCounts are what Choria Stream Replicator counts by stream, so all of a stream's flows share them.
type StreamCounts struct {
	// Forced and Anonymous are messages copied because of the force field, and for naming no sender.
	Forced, Anonymous atomic.Uint64
	// Advised are advisories published, and Failed the attempts that failed.
	Advised, Failed [idtrack.Kinds]atomic.Uint64
}

// Stats are one flow's figures at one moment.
type Stats struct {
	idtrack.Stats
	// Heard counts entries from other nodes, Untracked the messages whose
	// sender the table could not take, and Dropped the advisories given up on.
	Heard, Untracked, Dropped uint64
}

// Stats returns the figures. A flow that does not sample, and so has no Sampler, gets zeros.
func (s *Sampler) Stats() Stats {
	if s == nil {
		return Stats{}
	}
	return Stats{Stats: s.table.Stats(), Heard: s.heard.Load(), Untracked: s.untracked.Load(), Dropped: s.dropped.Load()}
}
