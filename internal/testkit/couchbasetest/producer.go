package couchbasetest

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/klauspost/compress/snappy"
)

const (
	// The flags of DCP_OPEN.
	openAsProducer = 0x01
	openWithXattrs = 0x04
	// The flags of a snapshot marker.
	fromMemory = 1
	fromDisk   = 2

	// turn is how many messages a stream sends before the next one may.
	turn = 8
	// writeSize is how much is made ready for one write.
	writeSize = 256 << 10
)

// producer is the DCP side of a session.
type producer struct {
	*session
	name            string
	xattrs, expires bool
	// window is the client's buffer, or 0 for no flow control.
	window, unacknowledged int
	streams                map[uint16]*stream
}

type stream struct {
	vbucket uint16
	opaque  uint32
	// collections is nil for all of them.
	collections []uint32
	// read is the last sequence number that has been looked at, and told the last that the client has heard of.
	read, told, snapshotEnd, end uint64
	// backfills says that the next snapshot comes from disk.
	backfills bool
	// ending is the reason, once the stream has only its end left to send.
	ending *uint32
}

func (s *session) openProducer(request packet) packet {
	flags := binary.BigEndian.Uint32(request.extras[4:])
	if flags&openAsProducer == 0 || len(request.key) > 200 || !slices.Contains(s.features, featureCollections) {
		return packet{status: statusInvalid}
	}
	for other := range s.cluster.sessions {
		if other.node == s.node && other.producer != nil && other.producer.name == string(request.key) {
			other.conn.Close()
		}
	}
	s.producer = &producer{session: s, name: string(request.key), xattrs: flags&openWithXattrs != 0, streams: map[uint16]*stream{}}
	return packet{}
}

func (p *producer) control(request packet) packet {
	switch string(request.key) {
	case "connection_buffer_size":
		p.window, _ = strconv.Atoi(string(request.value))
	case "enable_expiry_opcode":
		p.expires = true
	case "enable_noop", "set_noop_interval", "set_priority", "send_stream_end_on_client_close_stream":
	default:
		return packet{status: statusInvalid}
	}
	return packet{}
}

func (p *producer) openStream(request packet) packet {
	field := func(i int) uint64 { return binary.BigEndian.Uint64(request.extras[8+8*i:]) }
	start, end, uuid, snapshotStart, snapshotEnd := field(0), field(1), field(2), field(3), field(4)
	v := p.bucket.vbuckets[request.vbucket]
	collections, status := p.parseFilter(request.value)
	switch {
	case v.active != p.node:
		return p.notMyVBucket()
	case status != statusOK:
		return packet{status: status}
	case p.bucket.busyRequests > 0:
		p.bucket.busyRequests--
		return packet{status: statusTemporary}
	case p.streams[request.vbucket] != nil:
		return packet{status: statusExists}
	case start > end || start < snapshotStart || start > snapshotEnd:
		return packet{status: statusRange}
	}
	if to, needed := v.rollback(uuid, start, snapshotStart, snapshotEnd); needed {
		return packet{status: statusRollback, value: fields{}.u64(to)}
	}
	p.bucket.opened++
	p.streams[request.vbucket] = &stream{
		vbucket: request.vbucket, opaque: request.opaque, collections: collections, read: start, told: start, snapshotEnd: start, end: end,
		backfills: start < v.high(),
	}
	return packet{value: v.failoverLog()}
}

func (p *producer) parseFilter(value []byte) (ids []uint32, status uint16) {
	var filter struct {
		Collections []string `json:"collections"`
	}
	if len(value) > 0 && json.Unmarshal(value, &filter) != nil {
		return nil, statusInvalid
	}
	for _, text := range filter.Collections {
		id, err := strconv.ParseUint(text, 16, 32)
		if err != nil || !p.bucket.hasCollection(uint32(id)) {
			return nil, statusUnknownCollection
		}
		ids = append(ids, uint32(id))
	}
	return ids, statusOK
}

func (p *producer) end(vbucket uint16, reason uint32) {
	if s := p.streams[vbucket]; s != nil && s.ending == nil {
		s.ending = &reason
	}
}

func (p *producer) isFull() bool { return p.window > 0 && p.unacknowledged >= p.window }

// produce gives each stream a turn, while flow control allows.
func (p *producer) produce() {
	for _, s := range p.streams {
		for range turn {
			if p.isFull() || len(p.out) >= writeSize {
				return
			}
			message, found := p.next(s)
			if !found {
				break
			}
			message.magic, message.vbucket, message.opaque = magicRequest, s.vbucket, s.opaque
			p.unacknowledged += message.size()
			p.send(message)
			if message.opcode == opStreamEnd {
				delete(p.streams, s.vbucket)
				break
			}
		}
	}
}

func (p *producer) next(s *stream) (message packet, found bool) {
	if s.ending != nil {
		return packet{opcode: opStreamEnd, extras: fields{}.u32(*s.ending)}, true
	}
	v := p.bucket.vbuckets[s.vbucket]
	for s.read < s.snapshotEnd {
		it := v.items[s.read]
		s.read++
		if s.wants(it, v) {
			s.told = it.seqno
			p.notice(s, it)
			return p.encode(it), true
		}
	}
	switch {
	case s.told < s.snapshotEnd:
		s.told = s.snapshotEnd
		return packet{opcode: opSeqnoAdvanced, extras: fields{}.u64(s.told)}, true
	case s.read >= s.end:
		return packet{opcode: opStreamEnd, extras: fields{}.u32(endOK)}, true
	case s.read == v.high():
		return packet{}, false
	}
	start, flags := s.read, uint32(fromDisk)
	if !s.backfills {
		// From memory, the server says nothing of what the filter leaves out.
		for s.read < v.high() && !s.selects(v.items[s.read]) {
			s.read++
		}
		if s.read == v.high() {
			return p.next(s)
		}
		start, flags = s.read+1, fromMemory
	}
	s.snapshotEnd = v.high()
	if span := p.bucket.snapshotSpan; span > 0 && start > 0 {
		s.snapshotEnd = min(s.snapshotEnd, s.read+span)
	}
	for !s.backfills && !s.selects(v.items[s.snapshotEnd-1]) {
		s.snapshotEnd--
	}
	s.backfills = false
	return packet{opcode: opSnapshot, extras: fields{}.u64(start).u64(s.snapshotEnd).u32(flags)}, true
}

func (s *stream) selects(it *item) bool {
	return s.collections == nil || slices.Contains(s.collections, it.key.collection)
}

// wants leaves out what is filtered, purged, or replaced within the snapshot.
func (s *stream) wants(it *item, v *vbucket) bool {
	isTombstone := it.opcode == opDeletion || it.opcode == opExpiration
	switch {
	case !s.selects(it):
		return false
	case isTombstone && it.seqno <= v.purged:
		return false
	}
	return it.replacedAt == 0 || it.replacedAt > s.snapshotEnd
}

// notice ends a stream that has lost its last collection.
func (p *producer) notice(s *stream, it *item) {
	if it.opcode == opSystemEvent && it.event == collectionDropped && len(s.collections) == 1 {
		p.end(s.vbucket, endFilterEmpty)
	}
}

func (p *producer) encode(it *item) packet {
	if it.opcode == opSystemEvent {
		return packet{opcode: it.opcode, extras: fields{}.u64(it.seqno).u32(it.event).u8(0), key: []byte(it.key.name), value: it.value}
	}
	message := packet{opcode: it.opcode, cas: it.cas, key: it.key.wire(), extras: make(fields, 0, 31).u64(it.seqno).u64(it.seqno)}
	switch {
	case it.opcode == opMutation:
		message.extras = fields(message.extras).u32(0).u32(0).u32(0).u16(0).u8(0)
		message.datatype, message.value = p.valueOf(it)
	case it.opcode == opExpiration && p.expires:
		message.extras = fields(message.extras).u32(uint32(it.cas / 1e9))
	default:
		message.opcode, message.extras = opDeletion, fields(message.extras).u32(uint32(it.cas/1e9)).u8(0)
	}
	return message
}

// valueOf puts the extended attributes before the body, and compresses both, as far as the client has asked for either.
func (p *producer) valueOf(it *item) (datatype byte, value []byte) {
	datatype, value = it.datatype&^typeSnappy, it.value
	compressed := it.datatype&typeSnappy != 0
	if compressed {
		value, _ = snappy.Decode(nil, value) // a damaged one is sent empty
	}
	if p.xattrs && len(it.attributes) > 0 {
		var pairs fields
		for name, text := range it.attributes {
			pair := name + "\x00" + text + "\x00"
			pairs = append(pairs.u32(uint32(len(pair))), pair...)
		}
		datatype, value = datatype|typeXattr, slices.Concat(fields{}.u32(uint32(len(pairs))), pairs, value)
	}
	if compressed && slices.Contains(p.features, featureSnappy) {
		return datatype | typeSnappy, snappy.Encode(nil, value)
	}
	return datatype, value
}
