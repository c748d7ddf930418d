package fill

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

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

// frame is a part of the s2 stream. It is kept in two pieces, so that plain data need not be copied.
type frame struct{ head, content []byte }

func (f frame) size() int { return len(f.head) + len(f.content) }

// framer makes frames. Each is valid until the next.
type framer struct {
	head       [frameHeader]byte
	compressed []byte
	plainLeft  int
}

func (f *framer) frame(data []byte) frame {
	kind, content := plainFrame, data
	if f.plainLeft > 0 {
		f.plainLeft--
	} else {
		f.compressed = s2.Encode(f.compressed[:cap(f.compressed)], data)
		kind, content = compressedFrame, f.compressed
		if !isWorthIt(len(content), len(data)) {
			f.plainLeft = plainRun
		}
	}
	binary.LittleEndian.PutUint32(f.head[:], uint32(kind|(len(content)+4)<<8))
	checksum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	binary.LittleEndian.PutUint32(f.head[4:], bits.RotateLeft32(checksum, -15)+checksumMask)
	return frame{f.head[:], content}
}
