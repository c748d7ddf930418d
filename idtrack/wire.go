package idtrack

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Between peers a State travels as a run of bytes, cut into frames: its mark,
// then a record for each entry and event. Numbers are unsigned varints.

const (
	wireVersion = 1
	// maxTransfer bounds one State: some 40 million senders.
	maxTransfer = 1<<31 - 1
)

// A record is a tag, a name and three numbers. An event's tag is tagEvent plus its kind.
const (
	tagEntry = iota
	tagAdvisedEntry
	tagEvent
)

var (
	errGarbled  = errors.New("unreadable frame")
	errTooLarge = errors.New("the table is larger than 2 GiB")
)

// position names a leader's table after one of its rounds.
type position struct {
	term  uint64 // random, for each time that a node leads
	round uint64
}

// frame is one message of a State.
type frame struct {
	// from is the table that the State's changes apply to, and to the table that results.
	from, to position
	// sender tells apart two peers that send the same table.
	sender uint64
	part   uint64
	last   bool
	data   []byte
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func (f frame) encode() []byte {
	var last uint64
	if f.last {
		last = 1
	}
	head := appendNumbers(nil, wireVersion, f.from.term, f.from.round, f.to.term, f.to.round, f.sender, f.part, last)
	return append(head, f.data...)
}

func decodeFrame(b []byte) (frame, error) {
	in := reader{rest: b}
	version := in.number()
	f := frame{
		from: position{in.number(), in.number()}, to: position{in.number(), in.number()},
		sender: in.number(), part: in.number(), last: in.number() == 1,
	}
	f.data = in.rest
	if in.garbled || version != wireVersion {
		return frame{}, errGarbled
	}
	return f, nil
}

// encodeState hands send the frames of s, each like first and with at most size bytes of data.
func encodeState(s State, first frame, size int, send func(frame) error) error {
	f := first
	b := appendNumbers(nil, uint64(s.Through), s.Seq, uint64(s.Epoch), uint64(s.Muted), uint64(s.Held), uint64(s.HeldUntil), s.Delivered)
	record := func(tag uint64, name string, x, y Time, z uint64) error {
		b = append(appendNumbers(b, tag, uint64(len(name))), name...)
		for b = appendNumbers(b, uint64(x), uint64(y), z); len(b) > size; f.part++ {
			f.data = b[:size]
			if err := send(f); err != nil {
				return err
			}
			b = b[:copy(b, b[size:])]
		}
		return nil
	}
	for e := range s.Entries {
		tag := uint64(tagEntry)
		if e.Advised {
			tag = tagAdvisedEntry
		}
		if err := record(tag, e.Name, e.Seen, e.Copied, uint64(e.Size)); err != nil {
			return err
		}
	}
	for _, e := range s.Events {
		if err := record(tagEvent+uint64(e.Kind), e.Name, e.At, e.Seen, e.Number); err != nil {
			return err
		}
	}
	f.data, f.last = b, true
	return send(f)
}

// decodeState also returns the number of entries.
func decodeState(b []byte) (State, int, error) {
	in := reader{rest: b}
	mark := Mark{Through: in.time(), Seq: in.number(), Epoch: in.time(), Muted: in.time(), Held: in.time(), HeldUntil: in.time()}
	s := State{Mark: mark, Delivered: in.number()}
	var entries []Entry
	for len(in.rest) > 0 && !in.garbled {
		switch tag, name, x, y, z := in.number(), in.name(), in.time(), in.time(), in.number(); {
		case tag < tagEvent:
			entries = append(entries, Entry{Name: name, Seen: x, Copied: y, Size: uint32(z), Advised: tag == tagAdvisedEntry})
		case tag < tagEvent+uint64(Kinds):
			s.Events = append(s.Events, Event{Name: name, At: x, Seen: y, Number: z, Kind: Kind(tag - tagEvent)})
		default:
			in.garbled = true
		}
	}
	if in.garbled {
		return State{}, 0, errGarbled
	}
	s.Entries = slices.Values(entries)
	return s, len(entries), nil
}

// reader notes the first fault, so that its user checks once.
type reader struct {
	rest    []byte
	garbled bool
}

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	r.rest, r.garbled = r.rest[max(size, 0):], r.garbled || size <= 0
	return n
}

func (r *reader) time() Time { return Time(min(r.number(), uint64(latest))) }

func (r *reader) name() string {
	size := r.number()
	if size > uint64(min(len(r.rest), MaxName)) {
		r.garbled = true
		return ""
	}
	name := string(r.rest[:size])
	r.rest = r.rest[size:]
	return name
}

// assembly gathers the frames of one State.
type assembly struct {
	first frame
	parts uint64
	data  []byte
	// tooLarge says that the frame which comes next would pass maxTransfer.
	tooLarge bool
}

// add reports whether f is the frame that comes next.
func (a *assembly) add(f frame) bool {
	if a.parts == 0 {
		a.first = f
	}
	if f.part != a.parts || f.to != a.first.to || f.sender != a.first.sender {
		return false
	}
	a.tooLarge = len(f.data) > maxTransfer-len(a.data)
	if a.tooLarge {
		return false
	}
	a.parts++
	a.data = append(a.data, f.data...)
	return true
}
