package fill

import (
	"encoding/binary"
	"fmt"
	"maps"
	"time"
)

// consumerState has the JSON names of an archive.
type consumerState struct {
	Delivered   position            `json:"delivered"`
	AckFloor    position            `json:"ack_floor"`
	Pending     map[uint64]delivery `json:"pending,omitempty"`
	Redelivered map[uint64]uint64   `json:"redelivered,omitempty"`
}

type position struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// delivery is one that has not been acknowledged.
type delivery struct {
	// Sequence is the consumer's, and Timestamp is in nanoseconds since 1970.
	Sequence  uint64
	Timestamp int64
}

// limitTo forgets what follows a stream's last sequence.
func (s *consumerState) limitTo(last uint64) {
	s.Delivered.Stream = min(s.Delivered.Stream, last)
	s.AckFloor.Stream = min(s.AckFloor.Stream, last)
	maps.DeleteFunc(s.Pending, func(seq uint64, _ delivery) bool { return seq > last })
	maps.DeleteFunc(s.Redelivered, func(seq, _ uint64) bool { return seq > last })
}

// A file store keeps a state as these two bytes, then varints. Sequences count from the ack floor, and times back from a base, in seconds.
const (
	stateMagic   = 22
	stateVersion = 2
)

func (s *consumerState) encode() []byte {
	b := []byte{stateMagic, stateVersion}
	for _, number := range []uint64{s.AckFloor.Consumer, s.AckFloor.Stream, s.Delivered.Consumer, s.Delivered.Stream, uint64(len(s.Pending))} {
		b = binary.AppendUvarint(b, number)
	}
	base := time.Now().Unix()
	if len(s.Pending) > 0 {
		b = binary.AppendVarint(b, base)
	}
	for seq, d := range s.Pending {
		b = binary.AppendUvarint(b, seq-s.AckFloor.Stream)
		b = binary.AppendUvarint(b, d.Sequence-s.AckFloor.Consumer)
		b = binary.AppendVarint(b, base-d.Timestamp/int64(time.Second))
	}
	b = binary.AppendUvarint(b, uint64(len(s.Redelivered)))
	for seq, count := range s.Redelivered {
		b = binary.AppendUvarint(b, seq-s.AckFloor.Stream)
		b = binary.AppendUvarint(b, count)
	}
	return b
}

func decodeState(data []byte) (s consumerState, err error) {
	if len(data) < 2 || data[0] != stateMagic || data[1] != stateVersion {
		return s, fmt.Errorf("%w: a consumer's state is of an unknown kind", errDamaged)
	}
	in := varints{rest: data[2:]}
	s.AckFloor = position{in.unsigned(), in.unsigned()}
	s.Delivered = position{in.unsigned(), in.unsigned()}
	if count := in.unsigned(); count > 0 {
		s.Pending = map[uint64]delivery{}
		for base := in.signed(); count > 0 && !in.failed; count-- {
			seq := s.AckFloor.Stream + in.unsigned()
			s.Pending[seq] = delivery{s.AckFloor.Consumer + in.unsigned(), (base - in.signed()) * int64(time.Second)}
		}
	}
	if count := in.unsigned(); count > 0 {
		s.Redelivered = map[uint64]uint64{}
		for ; count > 0 && !in.failed; count-- {
			seq := s.AckFloor.Stream + in.unsigned()
			s.Redelivered[seq] = in.unsigned()
		}
	}
	if in.failed {
		return s, fmt.Errorf("%w: a consumer's state is cut short", errDamaged)
	}
	return s, nil
}

// varints reads numbers, and remembers whether one was missing.
type varints struct {
	rest   []byte
	failed bool
}

func (v *varints) unsigned() uint64 {
	number, size := binary.Uvarint(v.rest)
	v.skip(size)
	return number
}

func (v *varints) signed() int64 {
	number, size := binary.Varint(v.rest)
	v.skip(size)
	return number
}

func (v *varints) skip(size int) {
	v.failed = v.failed || size <= 0
	v.rest = v.rest[max(size, 0):]
}
