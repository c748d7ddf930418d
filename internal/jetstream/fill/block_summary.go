package fill

import "encoding/binary"

const (
	summaryFileName = "msgs/%d.idx"
	summaryMagic    = 22
	summaryVersion  = 1
)

// blockSummary is what a server would otherwise learn by reading a block once more before it opens the stream.
// The server checks it against the block's last checksum, and then deletes it. One that encrypts its storage ignores it.
//
// An index of the whole stream would save more, but a server that encrypts would then leave each block
// in plain text until something reads it.
type blockSummary struct {
	count               uint64
	first, last         uint64
	firstTime, lastTime int64
}

func (s *blockSummary) add(m *message) {
	if s.count == 0 {
		s.first, s.firstTime = m.seq, m.time
	}
	s.last, s.lastTime = m.seq, m.time
	s.count++
}

// encode gives nil for a block with gaps or a tombstone, which the server is left to read.
func (s *blockSummary) encode(block []byte) []byte {
	if s.last&tombstone != 0 || s.count != s.last-s.first+1 {
		return nil
	}
	b := []byte{summaryMagic, summaryVersion}
	b = binary.AppendUvarint(b, s.count)
	b = binary.AppendUvarint(b, uint64(len(block)))
	b = binary.AppendUvarint(b, s.first)
	b = binary.AppendVarint(b, s.firstTime)
	b = binary.AppendUvarint(b, s.last)
	b = binary.AppendVarint(b, s.lastTime)
	b = binary.AppendUvarint(b, 0) // gaps
	return append(b, block[len(block)-checksumSize:]...)
}
