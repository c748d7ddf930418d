package couchbasetest

import (
	"encoding/binary"
	"fmt"
	"io"
)

const (
	magicRequest  = 0x80
	magicResponse = 0x81
	headerSize    = 24
)

const (
	opGet           = 0x00
	opSet           = 0x01
	opDelete        = 0x04
	opHello         = 0x1f
	opListMechs     = 0x20
	opAuth          = 0x21
	opAuthStep      = 0x22
	opHighSeqnos    = 0x48
	opOpen          = 0x50
	opStreamRequest = 0x53
	opFailoverLog   = 0x54
	opStreamEnd     = 0x55
	opSnapshot      = 0x56
	opMutation      = 0x57
	opDeletion      = 0x58
	opExpiration    = 0x59
	opNoop          = 0x5c
	opBufferAck     = 0x5d
	opControl       = 0x5e
	opSystemEvent   = 0x5f
	opSeqnoAdvanced = 0x64
	opSelectBucket  = 0x89
	opObserveSeqno  = 0x91
	opClusterMap    = 0xb5
	opManifest      = 0xba
	opCollectionID  = 0xbb
	opLookup        = 0xd0
)

const (
	statusOK                = 0x00
	statusNotFound          = 0x01
	statusExists            = 0x02
	statusInvalid           = 0x04
	statusNotMyVBucket      = 0x07
	statusNoBucket          = 0x08
	statusAuthError         = 0x20
	statusAuthContinue      = 0x21
	statusRange             = 0x22
	statusRollback          = 0x23
	statusNoAccess          = 0x24
	statusUnknownCommand    = 0x81
	statusTemporary         = 0x86
	statusUnknownCollection = 0x88
	statusPathNotFound      = 0xc0
	statusSomePathFailed    = 0xcc
)

// The bits of a datatype.
const (
	typeJSON   = 1
	typeSnappy = 2
	typeXattr  = 4
)

// packet is one frame of the memcached binary protocol.
type packet struct {
	magic, opcode, datatype byte
	// vbucket and status share a place: a request has the one, and a response the other.
	vbucket, status    uint16
	opaque             uint32
	cas                uint64
	extras, key, value []byte
}

func readPacket(r io.Reader) (packet, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return packet{}, err
	}
	if header[0] != magicRequest && header[0] != magicResponse {
		return packet{}, fmt.Errorf("magic %#x was not negotiated", header[0])
	}
	body := make([]byte, binary.BigEndian.Uint32(header[8:]))
	if _, err := io.ReadFull(r, body); err != nil {
		return packet{}, err
	}
	keyStart := int(header[4])
	valueStart := keyStart + int(binary.BigEndian.Uint16(header[2:]))
	return packet{
		magic: header[0], opcode: header[1], datatype: header[5], vbucket: binary.BigEndian.Uint16(header[6:]),
		opaque: binary.BigEndian.Uint32(header[12:]), cas: binary.BigEndian.Uint64(header[16:]),
		extras: body[:keyStart], key: body[keyStart:valueStart], value: body[valueStart:],
	}, nil
}

func (p packet) size() int { return headerSize + len(p.extras) + len(p.key) + len(p.value) }

func (p packet) appendTo(out []byte) []byte {
	out = binary.BigEndian.AppendUint16(append(out, p.magic, p.opcode), uint16(len(p.key)))
	out = binary.BigEndian.AppendUint16(append(out, byte(len(p.extras)), p.datatype), p.vbucket|p.status)
	out = binary.BigEndian.AppendUint32(out, uint32(p.size()-headerSize))
	out = binary.BigEndian.AppendUint32(out, p.opaque)
	out = binary.BigEndian.AppendUint64(out, p.cas)
	return append(append(append(out, p.extras...), p.key...), p.value...)
}

// fields appends to a packet's extras or value, in network order.
type fields []byte

func (f fields) u8(n byte) fields    { return append(f, n) }
func (f fields) u16(n uint16) fields { return binary.BigEndian.AppendUint16(f, n) }
func (f fields) u32(n uint32) fields { return binary.BigEndian.AppendUint32(f, n) }
func (f fields) u64(n uint64) fields { return binary.BigEndian.AppendUint64(f, n) }

// documentKey is a key within its collection. On the wire the collection comes first, in LEB128.
type documentKey struct {
	collection uint32
	name       string
}

func parseKey(wire []byte) documentKey {
	collection, size := binary.Uvarint(wire)
	return documentKey{uint32(collection), string(wire[size:])}
}

func (k documentKey) wire() []byte {
	return append(binary.AppendUvarint(nil, uint64(k.collection)), k.name...)
}
