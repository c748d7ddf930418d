package couchbasetest

import (
	"bufio"
	"encoding/binary"
	"net"
	"slices"

	"github.com/streamreplicator/sr/internal/base/wake"
)

// The features of HELLO that the stand-in has.
const (
	featureXattr        = 0x06
	featureXError       = 0x07
	featureSelectBucket = 0x08
	featureSnappy       = 0x0a
	featureJSON         = 0x0b
	featureCollections  = 0x12
)

// session is one connection. All but conn and work is guarded by the cluster's lock.
type session struct {
	cluster *Cluster
	node    int
	conn    net.Conn
	// work is raised when there may be something to send.
	work wake.Signal

	out           []byte
	features      []uint16
	login         login
	bucket        *Bucket
	producer      *producer
	noopsAnswered int
}

func (c *Cluster) serve(conn net.Conn, node int) {
	defer conn.Close()
	s, stopped := &session{cluster: c, node: node, conn: conn, work: wake.New()}, false
	c.locked(func() { c.sessions[s], stopped = struct{}{}, c.stopped })
	defer c.locked(func() { delete(c.sessions, s) })
	if stopped {
		return
	}
	done := make(chan struct{})
	defer close(done)
	c.running.Go(func() { s.keepWriting(done) })
	for in := bufio.NewReader(conn); ; {
		request, err := readPacket(in)
		if err != nil {
			return
		}
		c.locked(func() { s.handle(request) })
	}
}

func (s *session) keepWriting(done <-chan struct{}) {
	var out []byte
	for {
		s.cluster.locked(func() {
			if s.producer != nil {
				s.producer.produce()
			}
			out, s.out = s.out, out[:0]
		})
		if len(out) > 0 {
			if _, err := s.conn.Write(out); err != nil {
				return
			}
			continue
		}
		select {
		case <-s.work:
		case <-done:
			return
		}
	}
}

func (s *session) send(p packet) {
	s.out = p.appendTo(s.out)
	s.work.Raise()
}

func (s *session) handle(request packet) {
	switch {
	case request.magic == magicResponse:
		s.noopsAnswered++
	case request.opcode == opBufferAck:
		s.producer.unacknowledged -= int(binary.BigEndian.Uint32(request.extras))
		s.work.Raise()
	default:
		reply := s.answer(request)
		reply.magic, reply.opcode, reply.opaque = magicResponse, request.opcode, request.opaque
		s.send(reply)
	}
}

func (s *session) answer(request packet) packet {
	switch request.opcode {
	case opHello:
		return s.hello(request)
	case opListMechs:
		return packet{value: []byte("SCRAM-SHA512 PLAIN")}
	case opAuth:
		return s.login.begin(request)
	case opAuthStep:
		return s.login.finish(request)
	case opSelectBucket:
		// A bucket that does not exist looks like one that is forbidden.
		s.bucket = s.cluster.buckets[string(request.key)]
		if s.bucket == nil || s.login.user == "" {
			s.bucket = nil
			return packet{status: statusNoAccess}
		}
		return packet{}
	}
	handler := s.bucketHandler(request.opcode)
	switch {
	case handler == nil:
		return packet{status: statusUnknownCommand}
	case s.bucket == nil:
		return packet{status: statusNoBucket}
	}
	return handler(request)
}

func (s *session) bucketHandler(opcode byte) func(packet) packet {
	switch opcode {
	case opClusterMap:
		return func(packet) packet { return packet{datatype: typeJSON, value: s.bucket.clusterMap()} }
	case opManifest:
		return func(packet) packet { return packet{datatype: typeJSON, value: s.bucket.manifestJSON()} }
	case opCollectionID:
		return s.collectionID
	case opGet, opSet, opDelete, opLookup:
		return s.document
	case opObserveSeqno:
		return s.observe
	case opHighSeqnos:
		return s.highSeqnos
	case opFailoverLog:
		return s.failoverLog
	case opOpen:
		return s.openProducer
	case opControl:
		return s.producer.control
	case opStreamRequest:
		return s.producer.openStream
	}
	return nil
}

func (s *session) hello(request packet) packet {
	var granted fields
	for wire := range slices.Chunk(request.value, 2) {
		switch feature := binary.BigEndian.Uint16(wire); feature {
		case featureXattr, featureXError, featureSelectBucket, featureSnappy, featureJSON, featureCollections:
			s.features, granted = append(s.features, feature), granted.u16(feature)
		}
	}
	return packet{value: granted}
}

func (s *session) notMyVBucket() packet {
	return packet{status: statusNotMyVBucket, datatype: typeJSON, value: s.bucket.clusterMap()}
}
