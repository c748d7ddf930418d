package provenance

import (
	"strconv"
	"strings"

	"github.com/streamreplicator/sr/connector"
)

// replaySuffix cannot end a flow's name, which has no dots.
const replaySuffix = ".replay"

// NewReplays describes the replayed dead letters of a flow. They say where they
// came from, but under a name of their own: the flow must not resume from one.
func NewReplays(site, name, stream string) Flow { return NewFlow(site, name+replaySuffix, stream) }

// Hop is the flow that made a copy, and what it wrote there.
type Hop struct {
	Site, Name string
	Stamp
}

// LastHop reads a copy that any flow made straight from stream, unless that was a replay.
func LastHop(header connector.Header, stream string) (hop Hop, ok bool) {
	hops := header[SourceHeader]
	if len(hops) == 0 {
		return hop, false
	}
	fields := strings.Split(hops[len(hops)-1], " ")
	if len(fields) != 5 || fields[0] != stream || strings.HasSuffix(fields[3], replaySuffix) {
		return hop, false
	}
	hop.Site, hop.Name = fields[2], fields[3]
	hop.Stamp, ok = NewFlow(hop.Site, hop.Name, stream).Stamp(header)
	return hop, ok
}

// SeqIn is the sequence that a message had in a stream that it was once copied out of, or 0.
func SeqIn(header connector.Header, stream, streamID string) uint64 {
	for _, hop := range header[SourceHeader] {
		fields := strings.Split(hop, " ")
		if len(fields) != 5 || fields[0] != stream {
			continue
		}
		// The old tool's hops have no mark, so the two headers do not line up by place.
		start := NewFlow(fields[2], fields[3], stream).Mark(streamID, "")
		for _, mark := range header[MarkHeader] {
			if strings.HasPrefix(mark, start) {
				seq, _ := strconv.ParseUint(fields[1], 10, 64)
				return seq
			}
		}
	}
	return 0
}
