// Package provenance defines what a copy looks like: the two headers that say where
// it came from, and what becomes of the headers that it had.
//
// Both headers are stored data, read back by every later release to resume.
package provenance

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/streamreplicator/sr/connector"
)

// Each hop appends one value to both headers.
const (
	// SourceHeader is "<stream> <sequence> <site> <flow> <source time, Unix ms>".
	SourceHeader = "Choria-SR-Source"
	// MarkHeader is "<stream id><flow id><batch id>", then " <part>/<parts>" for
	// a message that was split. Later fields, if any, follow a space.
	MarkHeader = "SR-Copy"
)

// The lengths of a mark's ids, in characters of URL-safe base64.
const (
	streamIDLen = 7
	flowIDLen   = 5
	BatchIDLen  = 7
	markLen     = streamIDLen + flowIDLen + BatchIDLen
)

// StreamID names one life of a stream: it changes when the stream is recreated.
func StreamID(name string, created time.Time) string {
	return digest(streamIDLen, name, strconv.FormatInt(created.UnixNano(), 10))
}

func digest(length int, fields ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(fields, " ")))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:length]
}

// Flow is the names under which a flow stamps its copies.
type Flow struct {
	stream, names string
	id            string
	// forerunners are other names whose copies count as this flow's.
	forerunners []Flow
}

// NewFlow describes the flow called name, of site, that reads stream.
func NewFlow(site, name, stream string) Flow {
	return Flow{stream: stream + " ", names: " " + site + " " + name + " ", id: digest(flowIDLen, stream, site, name)}
}

// ID is a short token for the flow's names.
func (f Flow) ID() string { return f.id }

// MadeID reports whether a Nats-Msg-Id is one that the flow gave to a copy.
func (f Flow) MadeID(id string) bool {
	return strings.HasPrefix(id, f.id) || slices.ContainsFunc(f.forerunners, func(other Flow) bool { return other.MadeID(id) })
}

// AppendSource appends m's value of [SourceHeader].
func (f Flow) AppendSource(b []byte, m *connector.Message) []byte {
	b = append(b, f.stream...)
	b = strconv.AppendUint(b, m.Position.Seq, 10)
	b = append(b, f.names...)
	return strconv.AppendInt(b, m.Time.UnixMilli(), 10)
}

// Mark is the value of [MarkHeader] for a whole message.
func (f Flow) Mark(streamID, batchID string) string { return streamID + f.id + batchID }

// PartMark is mark for m, which may be a part of a message.
func PartMark(mark string, m *connector.Message) string {
	if m.Parts == 0 {
		return mark
	}
	return mark + " " + strconv.Itoa(int(m.Part)) + "/" + strconv.Itoa(int(m.Parts))
}

// MayBeBare reports whether m is so close to a limit on size that a hop, this
// flow's or one with somewhat longer names, may have had no room to mark it.
func (f Flow) MayBeBare(m *connector.Message, limit int) bool {
	return len(m.Data)+WireSize(m.Header)+f.Room() > limit
}

// Room is a little more than the flow's two headers take.
func (f Flow) Room() int {
	const numbersAndFraming = 96
	return len(SourceHeader) + len(f.stream) + len(f.names) + len(MarkHeader) + markLen + numbersAndFraming
}

// Stamp is what a copy says of its last hop.
type Stamp struct {
	// Seq and Millis are the message's sequence and time in the source.
	Seq    uint64
	Millis int64
	// StreamID and BatchID are empty in a copy by Choria Stream Replicator.
	StreamID, BatchID string
	Part, Parts       uint16
}

// Stamp reads the last hop of a message, and reports whether that was made
// under this flow's names, or a forerunner's.
func (f Flow) Stamp(header connector.Header) (stamp Stamp, ok bool) {
	stamp, ok = f.ownStamp(header)
	for i := 0; !ok && i < len(f.forerunners); i++ {
		stamp, ok = f.forerunners[i].ownStamp(header)
	}
	return stamp, ok
}

func (f Flow) ownStamp(header connector.Header) (stamp Stamp, ok bool) {
	sources := header[SourceHeader]
	if len(sources) == 0 {
		return stamp, false
	}
	rest, ok := strings.CutPrefix(sources[len(sources)-1], f.stream)
	if !ok {
		return stamp, false
	}
	seq, millis, ok := strings.Cut(rest, f.names)
	if !ok {
		return stamp, false
	}
	var seqErr, timeErr error
	stamp.Seq, seqErr = strconv.ParseUint(seq, 10, 64)
	stamp.Millis, timeErr = strconv.ParseInt(millis, 10, 64)
	if seqErr != nil || timeErr != nil || stamp.Seq == 0 {
		return Stamp{}, false
	}
	if marks := header[MarkHeader]; len(marks) > 0 {
		f.readMark(marks[len(marks)-1], &stamp)
	}
	return stamp, true
}

// readMark passes over a mark of another flow: that is an earlier hop's, on a
// copy that the old tool carried on.
func (f Flow) readMark(mark string, stamp *Stamp) {
	if len(mark) < markLen || mark[streamIDLen:streamIDLen+flowIDLen] != f.id {
		return
	}
	batch := mark[streamIDLen+flowIDLen : markLen]
	if strings.ContainsFunc(batch, func(r rune) bool { return r <= ' ' || r == '.' || r == '*' || r == '>' }) { // it becomes a token of a subject
		return
	}
	stamp.StreamID, stamp.BatchID = mark[:streamIDLen], batch
	if len(mark) == markLen {
		return
	}
	field, _, _ := strings.Cut(mark[markLen+1:], " ")
	first, second, _ := strings.Cut(field, "/")
	part, partErr := strconv.ParseUint(first, 10, 16)
	parts, partsErr := strconv.ParseUint(second, 10, 16)
	if partErr == nil && partsErr == nil {
		stamp.Part, stamp.Parts = uint16(part), uint16(parts)
	}
}

// HasBeenIn reports whether a message was once copied out of the given stream.
func HasBeenIn(header connector.Header, streamID string) bool {
	for _, mark := range header[MarkHeader] {
		if len(mark) >= markLen && mark[:streamIDLen] == streamID {
			return true
		}
	}
	return false
}
