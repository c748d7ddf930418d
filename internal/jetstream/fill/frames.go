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

	compressedFrame, plainFrame = 0, 1
	// frameHeader is the kind (1), the length (3) and a checksum (4).
	frameHeader = 8
	// frameOverhead is more than a frame adds to data that does not compress.
	frameOverhead = 32
	checksumMask  = 0xa282ead8
)

// Data that shrinks by less than one part in leastGain is not worth the work, so the next plainRun frames go as they are.
const leastGain, plainRun = 8, 15

func isWorthIt(compressed, plain int) bool { return compressed <= plain-plain/leastGain }

// framer makes frames. Each is valid until the next.
type framer struct {
	buffer    []byte
	plainLeft int
}

func (f *framer) frame(data []byte) []byte {
	f.buffer = slices.Grow(f.buffer[:0], frameHeader+s2.MaxEncodedLen(len(data)))
	content := f.buffer[frameHeader:cap(f.buffer)]
	var kind, size int
	if f.plainLeft > 0 {
		f.plainLeft--
		kind, size = plainFrame, copy(content, data)
	} else {
		kind, size = compressedFrame, len(s2.Encode(content, data))
		if !isWorthIt(size, len(data)) {
			f.plainLeft = plainRun
		}
	}
	frame := f.buffer[:frameHeader+size]
	binary.LittleEndian.PutUint32(frame, uint32(kind|(size+4)<<8))
	checksum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	binary.LittleEndian.PutUint32(frame[4:], bits.RotateLeft32(checksum, -15)+checksumMask)
	return frame
}
