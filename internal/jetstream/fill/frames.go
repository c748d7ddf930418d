package fill

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/klauspost/compress/s2"
)

// A restore is an s2 stream. Its frames are made here rather than by [s2.Writer], so that
// each is one chunk, and padding can go between any two.
const (
	streamIdentifier = "\xff\x06\x00\x00S2sTwO"
	padding          = "\xfe\x01\x00\x00\x00"

	compressedFrame = 0
	// frameHeader is the kind (1), the length (3) and a checksum (4).
	frameHeader = 8
	// frameOverhead is more than a frame adds to data that does not compress.
	frameOverhead = 32
	checksumMask  = 0xa282ead8
)

// encodeFrame compresses data into buffer, which it grows if need be.
func encodeFrame(buffer, data []byte) []byte {
	buffer = slices.Grow(buffer[:0], frameHeader+s2.MaxEncodedLen(len(data)))
	size := len(s2.Encode(buffer[frameHeader:cap(buffer)], data))
	frame := buffer[:frameHeader+size]
	binary.LittleEndian.PutUint32(frame, compressedFrame|uint32(size+4)<<8)
	checksum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	binary.LittleEndian.PutUint32(frame[4:], bits.RotateLeft32(checksum, -15)+checksumMask)
	return frame
}
