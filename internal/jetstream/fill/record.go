package fill

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"

	"github.com/minio/highwayhash"
)

// A record of a file store's block is, in little-endian order:
//
//	length (4), sequence (8), time (8), subject length (2), subject, [header length (4), header], body, checksum (8)
const (
	recordPrefix   = 22
	checksumSize   = 8
	recordOverhead = recordPrefix + checksumSize
	// maxRecord is the longest that a server reads back.
	maxRecord  = 32 << 20
	maxSubject = 1<<16 - 1

	// hasHeader is a bit of the length.
	hasHeader = 1 << 31
	// These bits of the sequence mark a record that holds no message: one that was erased, and the note of a deletion.
	erased    = 1 << 63
	tombstone = 1 << 62
)

var errDamaged = errors.New("the snapshot is damaged")

// newChecksum gives the hash that a file store keys with a name.
func newChecksum(name string) hash.Hash64 {
	key := sha256.Sum256([]byte(name))
	sum, _ := highwayhash.New64(key[:]) // the key has the right length
	return sum
}

func blockChecksum(stream string, index int) hash.Hash64 {
	return newChecksum(fmt.Sprintf("%s-%d", stream, index))
}

func recordSize(m *message) int {
	size := recordOverhead + len(m.subject) + len(m.body)
	if len(m.header) > 0 {
		size += 4 + len(m.header)
	}
	return size
}

func appendRecord(block []byte, m *message, sum hash.Hash64) []byte {
	start, length := len(block), uint32(recordSize(m))
	if len(m.header) > 0 {
		length |= hasHeader
	}
	block = binary.LittleEndian.AppendUint32(block, length)
	block = binary.LittleEndian.AppendUint64(block, m.seq)
	block = binary.LittleEndian.AppendUint64(block, uint64(m.time))
	block = binary.LittleEndian.AppendUint16(block, uint16(len(m.subject)))
	block = append(block, m.subject...)
	if len(m.header) > 0 {
		block = binary.LittleEndian.AppendUint32(block, uint32(len(m.header)))
		block = append(block, m.header...)
	}
	block = append(block, m.body...)
	return binary.LittleEndian.AppendUint64(block, checksumOf(block[start:], m, sum))
}

// checksumOf covers all of a record but its lengths.
func checksumOf(record []byte, m *message, sum hash.Hash64) uint64 {
	sum.Reset()
	sum.Write(record[4:20])
	sum.Write(m.subject)
	sum.Write(m.header)
	sum.Write(m.body)
	return sum.Sum64()
}

// recordLength reads the start of a record.
func recordLength(prefix []byte) (int, error) {
	length := int(binary.LittleEndian.Uint32(prefix) &^ hasHeader)
	if length < recordOverhead || length > maxRecord {
		return 0, errDamaged
	}
	return length, nil
}

// parseRecord reads a whole record into m. It reports whether that is a message.
func parseRecord(record []byte, m *message, sum hash.Hash64) (bool, error) {
	m.seq = binary.LittleEndian.Uint64(record[4:])
	if m.seq == 0 || m.seq&(erased|tombstone) != 0 {
		return false, nil
	}
	m.time = int64(binary.LittleEndian.Uint64(record[12:]))
	rest := record[recordPrefix : len(record)-checksumSize]
	subjectSize := int(binary.LittleEndian.Uint16(record[20:]))
	if subjectSize > len(rest) {
		return false, errDamaged
	}
	m.subject, m.header, m.body = rest[:subjectSize], nil, rest[subjectSize:]
	if binary.LittleEndian.Uint32(record)&hasHeader != 0 {
		if len(m.body) < 4 {
			return false, errDamaged
		}
		headerSize, rest := uint64(binary.LittleEndian.Uint32(m.body)), m.body[4:]
		if headerSize > uint64(len(rest)) {
			return false, errDamaged
		}
		m.header, m.body = rest[:headerSize], rest[headerSize:]
	}
	if checksumOf(record, m, sum) != binary.LittleEndian.Uint64(record[len(record)-checksumSize:]) {
		return false, fmt.Errorf("%w: message %d has a wrong checksum", errDamaged, m.seq)
	}
	return true, nil
}
