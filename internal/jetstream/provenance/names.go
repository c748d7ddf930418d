// Package provenance defines what a copy looks like: the two headers that say where it came
// from, what becomes of the headers that it had, whether it fits, and whose copy a stored message is.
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
	"github.com/streamreplicator/sr/internal/nats/header"
)

// Each hop appends one value to both headers.
const (
	// SourceHeader is "<stream> <sequence> <site> <flow> <source time, Unix ms>".
	SourceHeader = "Choria-SR-Source"
	// CopyHeader is "<stream id><flow id><batch id>". Fields follow, each after a space: "<part>/<parts>"
	// for a message that was split, "+<distance to the previous copy's sequence>", and "r<round>".
	CopyHeader = "SR-Copy"
)

// The lengths of the ids in [CopyHeader], in characters of URL-safe base64.
const (
	streamIDLen = 7
	flowIDLen   = 5
	BatchIDLen  = 7
	idsLen      = streamIDLen + flowIDLen + BatchIDLen
)

// StreamID names one incarnation of a stream: it changes when the stream is recreated.
func StreamID(name string, created time.Time) string {
	return Digest(name, strconv.FormatInt(created.UnixNano(), 10))
}

// Digest is a short token for some fields.
func Digest(fields ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(fields, " ")))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:streamIDLen]
}

// Names are the names under which a flow makes its copies.
type Names struct {
	stream, site, flow string
	id                 string
	// forerunners are other names whose copies count as this flow's.
	forerunners []Names
}

// NewNames describes the flow, of site, that reads stream.
func NewNames(site, flow, stream string) Names {
	return Names{stream: stream, site: site, flow: flow, id: Digest(stream, site, flow)[:flowIDLen]}
}

// replaySuffix cannot end a flow's name, which has no dots.
const replaySuffix = ".replay"

// NewReplays describes the replayed dead letters of a flow. They say where they
// came from, but under a name of their own: the flow must not resume from one.
func NewReplays(site, flow, stream string) Names { return NewNames(site, flow+replaySuffix, stream) }

// ID is a short token for the names.
func (n Names) ID() string { return n.id }

// MadeID reports whether a Nats-Msg-Id is one that the flow gave to a copy.
func (n Names) MadeID(id string) bool {
	return strings.HasPrefix(id, n.id) || slices.ContainsFunc(n.forerunners, func(other Names) bool { return other.MadeID(id) })
}

// AppendMsgID appends the Nats-Msg-Id of m's copy, which is the same in every process.
func (n Names) AppendMsgID(id []byte, sourceID string, round uint64, m *connector.Message) []byte {
	id = connector.Origin{Identity: sourceID}.AppendID(append(id, n.id...), m)
	if round > 0 {
		id = strconv.AppendUint(append(id, '-', 'r'), round, 10)
	}
	return id
}

// Sending is what a copy says of how it was sent.
type Sending struct {
	SourceID, BatchID string
	// Previous is the source sequence of the copy before it; 0 if that is not known to have provenance headers.
	Previous uint64
	Round    uint64
}

// AppendHeaders appends the two lines that say where m came from.
func (n Names) AppendHeaders(block []byte, m *connector.Message, how Sending) []byte {
	block = append(append(block, SourceHeader+": "...), n.stream...)
	block = strconv.AppendUint(append(block, ' '), m.Position.Seq, 10)
	block = append(append(block, ' '), n.site...)
	block = append(append(block, ' '), n.flow...)
	block = strconv.AppendInt(append(block, ' '), m.Time.UnixMilli(), 10)

	block = append(block, header.End+CopyHeader+": "...)
	block = append(append(append(block, how.SourceID...), n.id...), how.BatchID...)
	if m.Parts > 0 {
		block = strconv.AppendUint(append(block, ' '), uint64(m.Part), 10)
		block = strconv.AppendUint(append(block, '/'), uint64(m.Parts), 10)
	}
	block = append(block, ' ', '+')
	if how.Previous > 0 && how.Previous <= m.Position.Seq {
		block = strconv.AppendUint(block, m.Position.Seq-how.Previous, 10)
	}
	if how.Round > 0 {
		block = strconv.AppendUint(append(block, ' ', 'r'), how.Round, 10)
	}
	return append(block, header.End...)
}

// room is a little more than the flow's two headers take.
func (n Names) room() int {
	const numbersAndFraming = 100
	return len(SourceHeader) + len(n.stream) + len(n.site) + len(n.flow) + len(CopyHeader) + idsLen + numbersAndFraming
}
