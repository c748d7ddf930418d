package provenance

import (
	"bytes"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// Hop is what a message says of one flow that has copied it.
type Hop struct {
	Site, Flow string
	// Seq and Millis are the message's sequence and time in that flow's source.
	Seq         uint64
	Millis      int64
	Part, Parts uint16
	// Sending is zero in a copy by Choria Stream Replicator.
	Sending
	// Verbatim says that the flow kept the publisher's header lines byte for byte. The first release did not.
	Verbatim bool
}

// Point is the original's place in the source.
func (h Hop) Point() checkpoint.Point { return point(h.Seq, h.Millis, h.Part, h.Parts) }

// PointOf is m's place in its source.
func PointOf(m *connector.Message) checkpoint.Point {
	return point(m.Position.Seq, m.Time.UnixMilli(), m.Part, m.Parts)
}

func point(seq uint64, millis int64, part, parts uint16) checkpoint.Point {
	if part >= parts {
		part = 0
	}
	return checkpoint.Point{Seq: seq, Millis: millis, Part: part}
}

// Copy is a stored message that a flow has made.
type Copy struct {
	Hop
	// TargetSeq and Subject are the copy's own.
	TargetSeq uint64
	Subject   string
}

// CopyOf gives m as a copy if its last hop was made under these names, or a forerunner's. Otherwise, and for nil, it gives nil.
// Another site may use the same names: [Incarnation.Gave] tells whether the copy is of a given stream.
func (n Names) CopyOf(m *connector.Message) *Copy {
	if m == nil {
		return nil
	}
	fields, ok := splitSource(header.Last(m.RawHeader, SourceHeader), n.stream)
	if !ok {
		return nil
	}
	for i := -1; i < len(n.forerunners); i++ {
		names := &n
		if i >= 0 {
			names = &n.forerunners[i]
		}
		if string(fields.site) != names.site || string(fields.flow) != names.flow {
			continue
		}
		if hop, ok := names.readHop(fields, header.Last(m.RawHeader, CopyHeader)); ok {
			return &Copy{Hop: hop, TargetSeq: m.Position.Seq, Subject: m.Subject}
		}
	}
	return nil
}

// LastHop reads a copy that any flow made straight from stream, unless that was a replay.
func LastHop(block []byte, stream string) (Hop, bool) {
	fields, ok := splitSource(header.Last(block, SourceHeader), stream)
	if !ok || bytes.HasSuffix(fields.flow, []byte(replaySuffix)) {
		return Hop{}, false
	}
	return NewNames(string(fields.site), string(fields.flow), stream).readHop(fields, header.Last(block, CopyHeader))
}

// hopsFrom gives each hop that sr has made out of a stream with this name.
func hopsFrom(block []byte, stream string) iter.Seq[Hop] {
	return func(yield func(Hop) bool) {
		for value := range header.Values(block, SourceHeader) {
			fields, ok := splitSource(value, stream)
			if !ok {
				continue
			}
			// The old tool's hops have only this header, so the two do not line up by place.
			names := NewNames(string(fields.site), string(fields.flow), stream)
			for ids := range header.Values(block, CopyHeader) {
				if hop, ok := names.readHop(fields, ids); ok && hop.SourceID != "" && !yield(hop) {
					return
				}
			}
		}
	}
}

// SeqIn is the sequence that a message had in a stream that it was once copied out of, or 0.
func SeqIn(block []byte, stream string, streamIDs ...string) uint64 {
	for hop := range hopsFrom(block, stream) {
		if slices.Contains(streamIDs, hop.SourceID) {
			return hop.Seq
		}
	}
	return 0
}

// streamIDs gives the id of each stream that a message was copied out of, oldest first.
func streamIDs(block []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for ids := range header.Values(block, CopyHeader) {
			if len(ids) >= idsLen && !yield(ids[:streamIDLen]) {
				return
			}
		}
	}
}

// HasBeenIn reports whether a message was once copied out of the stream with this id.
func HasBeenIn(block []byte, streamID string) bool {
	for id := range streamIDs(block) {
		if string(id) == streamID {
			return true
		}
	}
	return false
}

// MayBeFrom is a quick test that is false for most messages whose last hop was not out of the stream with this id.
func MayBeFrom(block []byte, streamID string) bool {
	ids := header.Last(block, CopyHeader)
	return len(ids) < idsLen || string(ids[:streamIDLen]) == streamID // the old tool's copies have no ids
}

// HasPublishersID reports whether a message has a Nats-Msg-Id that was not made by the flow which copied it last.
func HasPublishersID(block []byte) bool {
	id, ids := header.Get(block, nats.MsgIdHdr), header.Last(block, CopyHeader)
	isFlows := len(ids) >= idsLen && strings.HasPrefix(id, string(ids[streamIDLen:streamIDLen+flowIDLen]))
	return id != "" && !isFlows
}

// leftEarlier reports whether a message has been copied out of a stream with this id.
// Its last hop does not count: a restored stream may have the id of its original.
func leftEarlier(block []byte, streamID string) bool {
	left := false
	for id := range streamIDs(block) {
		if left {
			return true
		}
		left = string(id) == streamID
	}
	return false
}

// sourceFields are those of a value of [SourceHeader], after the stream.
type sourceFields struct{ seq, site, flow, millis []byte }

func splitSource(value []byte, stream string) (fields sourceFields, ok bool) {
	space := []byte(" ")
	name, rest, _ := bytes.Cut(value, space)
	if string(name) != stream {
		return fields, false
	}
	fields.seq, rest, _ = bytes.Cut(rest, space)
	fields.site, rest, _ = bytes.Cut(rest, space)
	fields.flow, fields.millis, ok = bytes.Cut(rest, space)
	return fields, ok
}

// readHop passes over ids of another flow: those are an earlier hop's, on a copy that the old tool carried on.
func (n Names) readHop(fields sourceFields, ids []byte) (Hop, bool) {
	seq, seqErr := strconv.ParseUint(string(fields.seq), 10, 64)
	millis, timeErr := strconv.ParseInt(string(fields.millis), 10, 64)
	if seqErr != nil || timeErr != nil || seq == 0 {
		return Hop{}, false
	}
	hop := Hop{Site: n.site, Flow: n.flow, Seq: seq, Millis: millis}
	if len(ids) < idsLen || string(ids[streamIDLen:streamIDLen+flowIDLen]) != n.id {
		return hop, true
	}
	text := string(ids)
	batch := text[streamIDLen+flowIDLen : idsLen]
	if !IsBatchID(batch) {
		return hop, true
	}
	hop.SourceID, hop.BatchID = text[:streamIDLen], batch
	for field := range strings.FieldsSeq(text[idsLen:]) {
		hop.readField(field)
	}
	return hop, true
}

// readField leaves alone what it does not understand, which a later release may have written.
func (h *Hop) readField(field string) {
	switch field[0] {
	case '+':
		h.Verbatim = true
		if distance, err := strconv.ParseUint(field[1:], 10, 64); err == nil && distance < h.Seq {
			h.Previous = h.Seq - distance
		}
	case 'r':
		h.Round, _ = strconv.ParseUint(field[1:], 10, 64)
	default:
		first, second, _ := strings.Cut(field, "/")
		part, partErr := strconv.ParseUint(first, 10, 16)
		parts, partsErr := strconv.ParseUint(second, 10, 16)
		if partErr == nil && partsErr == nil {
			h.Part, h.Parts = uint16(part), uint16(parts)
		}
	}
}

// IsBatchID reports whether text from a header can be a batch's id, which becomes a token of a subject.
func IsBatchID(text string) bool {
	return len(text) == BatchIDLen && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == '.' || r == '*' || r == '>' })
}
