package couchbasetest

import (
	"encoding/binary"
	"net/http"
	"slices"
)

// This file answers the requests that are not part of a stream.

func (s *session) collectionID(request packet) packet {
	id, known := s.bucket.collections[string(request.value)]
	if !known {
		return packet{status: statusUnknownCollection}
	}
	return packet{extras: fields{}.u64(uint64(s.bucket.manifest)).u32(id)}
}

func (s *session) document(request packet) packet {
	key, v := parseKey(request.key), s.bucket.vbuckets[request.vbucket]
	writes := request.opcode == opSet || request.opcode == opDelete
	current := v.live(key)
	switch {
	case s.bucket.VBucketOf(key.name) != int(request.vbucket):
		return packet{status: statusInvalid}
	case v.active != s.node:
		return s.notMyVBucket()
	case !s.bucket.hasCollection(key.collection):
		return packet{status: statusUnknownCollection}
	case writes && s.login.user == Reader:
		return packet{status: statusNoAccess}
	case current == nil && request.opcode != opSet:
		return packet{status: statusNotFound}
	case request.opcode == opGet:
		return packet{cas: current.cas, extras: fields{}.u32(0), datatype: current.datatype, value: current.value}
	case request.opcode == opLookup:
		return lookUpAttribute(current, request)
	}
	written := &item{key: key, opcode: opDeletion}
	if request.opcode == opSet {
		written.opcode, written.datatype, written.value = opMutation, request.datatype, request.value
		s.bucket.writes++
	}
	v.add(written)
	s.bucket.wakeStreams()
	return packet{cas: written.cas}
}

// lookUpAttribute answers a lookup of one path, which has to be an extended attribute.
func lookUpAttribute(it *item, request packet) packet {
	const xattrPath = 0x04
	value, found := it.attributes[string(request.value[4:])]
	if !found || request.value[1]&xattrPath == 0 {
		return packet{status: statusSomePathFailed, cas: it.cas, value: fields{}.u16(statusPathNotFound).u32(0)}
	}
	return packet{cas: it.cas, value: append(fields{}.u16(statusOK).u32(uint32(len(value))), value...)}
}

func (s *session) observe(request packet) packet {
	v := s.bucket.vbuckets[request.vbucket]
	var persisted uint64
	switch s.node {
	case v.active:
		persisted = min(v.high(), v.activeLimit)
	case v.replica:
		persisted = min(v.high(), v.replicaLimit)
	default:
		return s.notMyVBucket()
	}
	if s.bucket.ephemeral {
		persisted = 0
	}
	asked, present := binary.BigEndian.Uint64(request.value), v.branches[0].uuid
	state := fields{}.u16(request.vbucket).u64(present).u64(persisted).u64(v.high())
	shared, known := v.endOf(asked)
	switch {
	case !known:
		return packet{status: statusNotFound}
	case asked == present:
		return packet{value: append(fields{0}, state...)}
	}
	return packet{value: append(fields{1}, state...).u64(asked).u64(shared)}
}

// highSeqnos lists the node's active vBuckets, each with its end or that of one collection.
func (s *session) highSeqnos(request packet) packet {
	var list fields
	for id, v := range s.bucket.vbuckets {
		high := v.high()
		if len(request.extras) == 8 {
			high = v.highOf(binary.BigEndian.Uint32(request.extras[4:]))
		}
		if v.active == s.node {
			list = list.u16(uint16(id)).u64(high)
		}
	}
	return packet{value: list}
}

func (v *vbucket) highOf(collection uint32) uint64 {
	for _, it := range slices.Backward(v.items) {
		if it.key.collection == collection {
			return it.seqno
		}
	}
	return 0
}

func (s *session) failoverLog(request packet) packet {
	if v := s.bucket.vbuckets[request.vbucket]; v.active == s.node {
		return packet{value: v.failoverLog()}
	}
	return s.notMyVBucket()
}

// managementAPI creates and drops collections.
func (c *Cluster) managementAPI() http.Handler {
	const collections = "/pools/default/buckets/{bucket}/scopes/{scope}/collections"
	bucket := func(r *http.Request) (b *Bucket) {
		c.locked(func() { b = c.buckets[r.PathValue("bucket")] })
		return b
	}
	api := http.NewServeMux()
	api.HandleFunc("POST "+collections, func(_ http.ResponseWriter, r *http.Request) {
		bucket(r).CreateCollection(r.PathValue("scope") + "." + r.FormValue("name"))
	})
	api.HandleFunc("DELETE "+collections+"/{name}", func(_ http.ResponseWriter, r *http.Request) {
		bucket(r).DropCollection(r.PathValue("scope") + "." + r.PathValue("name"))
	})
	return api
}
