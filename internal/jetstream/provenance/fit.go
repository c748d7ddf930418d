package provenance

import (
	"math"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// maxHeaderSize is every server's limit on a stored message's header block.
const maxHeaderSize = math.MaxUint16

// Spare is how many more bytes of headers a message has room for, where header and body
// together may take sizeLimit. It is negative if the message does not fit.
func Spare(headerSize, bodySize, sizeLimit int) int {
	return min(sizeLimit-bodySize, maxHeaderSize) - headerSize
}

// MayBeBare reports whether m, a message of either end, is so close to a limit that a hop
// may have had no room for its provenance headers: this flow's, or one with somewhat longer names.
func (n Names) MayBeBare(m *connector.Message, sizeLimit int) bool {
	return Spare(len(m.RawHeader), BodySize(m), sizeLimit) < n.room()+renamingRoom(m.RawHeader)
}

// renamingRoom is what translation can add to a block.
func renamingRoom(block []byte) int {
	if len(block) == 0 {
		return 0
	}
	var scratch [512]byte
	translated := HeaderRules{}.appendTranslated(scratch[:0], block, true)
	return max(len(translated)+len(header.End)-len(block), 0)
}

// BodySize is the size of m's body, even if it was read without that.
func BodySize(m *connector.Message) int {
	if len(m.Data) > 0 {
		return len(m.Data)
	}
	size, _ := strconv.Atoi(string(header.Last(m.RawHeader, nats.MsgSize))) // the server's own comes last
	return size
}

// FitsLine reports whether a publish's control line stays within a server's max_control_line.
// size is the most that its header and body take together.
func FitsLine(subjectSize, replySize, size, lineLimit int) bool {
	const spaces = 3
	return subjectSize+replySize+spaces+2*len(strconv.Itoa(size)) <= lineLimit
}
