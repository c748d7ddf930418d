package couchbasetest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/snappy"
)

// How many vBuckets each bucket has after [Start], and after [StartSmall].
const (
	VBuckets    = 1024
	FewVBuckets = 128
)

// The kinds of system event.
const (
	collectionCreated = 0
	collectionDropped = 1
)

// firstCollectionID takes two bytes in a key.
const firstCollectionID = 0x88

// Bucket is a bucket with one replica, if the cluster has a node for it. It has the scopes _default and Scope.
type Bucket struct {
	cluster    *Cluster
	name, uuid string
	vbuckets   []*vbucket
	// collections has each one's id, by "scope.collection".
	collections map[string]uint32
	manifest    uint32
	// snapshotSpan, unless it is 0, is the most sequence numbers in a snapshot.
	snapshotSpan   uint64
	ephemeral      bool
	busyRequests   int
	writes, opened int
}

// Scope is each bucket's second scope.
const Scope = "sales"

// Bucket creates a bucket, in place of any of that name.
func (c *Cluster) Bucket(name string) *Bucket {
	b := &Bucket{cluster: c, name: name, uuid: strings.ToLower(rand.Text()), collections: map[string]uint32{"_default._default": 0}}
	for i := range c.vbuckets {
		active, replica := i%len(c.nodes), -1
		if len(c.nodes) > 1 {
			replica = (active + 1) % len(c.nodes)
		}
		b.vbuckets = append(b.vbuckets, newVBucket(active, replica))
	}
	c.locked(func() { c.buckets[name] = b })
	return b
}

// CheckpointSetting creates a bucket for checkpoints, and returns the line of a flow that uses it.
func (c *Cluster) CheckpointSetting() string {
	return "checkpoint: {bucket: " + c.Bucket("checkpoints").name + "}"
}

// URL has the account User.
func (b *Bucket) URL() string {
	return fmt.Sprintf("couchbase://%s:%s@%s/%s", User, Password, b.cluster.Address(), b.name)
}

// SecureURL is URL with TLS.
func (b *Bucket) SecureURL() string {
	return fmt.Sprintf("couchbases://%s:%s@%s/%s", User, Password, b.cluster.nodes[0].secureAddress, b.name)
}

// VBucketOf is where a key belongs.
func (b *Bucket) VBucketOf(key string) int { return hash(key) % len(b.vbuckets) }

func hash(key string) int { return int(crc32.ChecksumIEEE([]byte(key)) >> 16 & 0x7fff) }

// KeyIn returns a key of the vBucket that begins with prefix.
func KeyIn(vbucket int, prefix string) string {
	for n := 0; ; n++ {
		if key := fmt.Sprint(prefix, "~", n); hash(key)%VBuckets == vbucket {
			return key
		}
	}
}

// KeysIn returns count keys of the vBucket.
func KeysIn(vbucket, count int) (keys []string) {
	for n := 0; len(keys) < count; n++ {
		if key := strconv.Itoa(n); hash(key)%VBuckets == vbucket {
			keys = append(keys, key)
		}
	}
	return keys
}

// change runs edit, and lets the streams look for what it did.
func (b *Bucket) change(edit func()) {
	b.cluster.locked(func() {
		edit()
		b.wakeStreams()
	})
}

func (b *Bucket) wakeStreams() {
	for s := range b.cluster.sessions {
		if s.producer != nil && s.bucket == b {
			s.work.Raise()
		}
	}
}

// Document is a write. Its Collection is "scope.collection", or "" for the default one.
type Document struct {
	Collection, Key, Body string
	// Attributes are the extended ones, in JSON.
	Attributes map[string]string
	// Compressed has the server keep and send it in Snappy.
	Compressed bool
	// Written, if set, gives it the CAS of that time, as when it comes from another cluster.
	Written time.Time
}

// Write stores a document.
func (b *Bucket) Write(d Document) {
	it := &item{opcode: opMutation, value: []byte(d.Body), attributes: d.Attributes}
	if json.Valid(it.value) {
		it.datatype = typeJSON
	}
	if d.Compressed {
		it.datatype, it.value = it.datatype|typeSnappy, snappy.Encode(nil, it.value)
	}
	if !d.Written.IsZero() {
		it.cas = uint64(d.Written.UnixNano()) &^ 0xffff
	}
	b.add(d.Collection, d.Key, it)
}

// Set stores a document in the default collection.
func (b *Bucket) Set(key, body string) { b.Write(Document{Key: key, Body: body}) }

// Delete deletes a document. The collection is as in [Document].
func (b *Bucket) Delete(collection, key string) { b.add(collection, key, &item{opcode: opDeletion}) }

// Expire lets a document's time run out.
func (b *Bucket) Expire(collection, key string) { b.add(collection, key, &item{opcode: opExpiration}) }

func (b *Bucket) add(collection, key string, it *item) {
	b.change(func() {
		it.key = documentKey{b.collections[collection], key}
		b.vbuckets[b.VBucketOf(key)].add(it)
	})
}

// CreateCollection creates "scope.collection".
func (b *Bucket) CreateCollection(path string) {
	b.change(func() {
		b.collections[path] = firstCollectionID + b.manifest
		b.announce(collectionCreated, path)
	})
}

// DropCollection drops "scope.collection", with no deletion for its documents.
func (b *Bucket) DropCollection(path string) {
	b.change(func() {
		b.announce(collectionDropped, path)
		delete(b.collections, path)
	})
}

func (b *Bucket) announce(event uint32, path string) {
	b.manifest++
	scope, name, _ := strings.Cut(path, ".")
	key := documentKey{collection: b.collections[path]}
	if event == collectionCreated {
		key.name = name
	}
	value := fields{}.u64(uint64(b.manifest)).u32(scopeID(scope)).u32(key.collection)
	for _, v := range b.vbuckets {
		v.add(&item{opcode: opSystemEvent, event: event, key: key, value: value})
	}
}

func scopeID(name string) uint32 {
	if name == Scope {
		return 8
	}
	return 0
}

func (b *Bucket) hasCollection(id uint32) bool {
	for _, known := range b.collections {
		if known == id {
			return true
		}
	}
	return false
}

func (b *Bucket) manifestJSON() []byte {
	var scopes []string
	for _, scope := range []string{"_default", Scope} {
		var collections []string
		for path, id := range b.collections {
			if name, inside := strings.CutPrefix(path, scope+"."); inside {
				collections = append(collections, fmt.Sprintf(`{"name":%q,"uid":"%x"}`, name, id))
			}
		}
		scopes = append(scopes, fmt.Sprintf(`{"name":%q,"uid":"%x","collections":[%s]}`, scope, scopeID(scope), strings.Join(collections, ",")))
	}
	return fmt.Appendf(nil, `{"uid":"%x","scopes":[%s]}`, b.manifest, strings.Join(scopes, ","))
}

// Position is the end of a vBucket.
func (b *Bucket) Position(vbucket int) (uuid, seqno uint64) {
	b.cluster.locked(func() { uuid, seqno = b.vbuckets[vbucket].branches[0].uuid, b.vbuckets[vbucket].high() })
	return uuid, seqno
}

// UUID tells the bucket from an earlier one of its name.
func (b *Bucket) UUID() string { return b.uuid }

// Writes counts the documents that clients have stored.
func (b *Bucket) Writes() (count int) {
	b.cluster.locked(func() { count = b.writes })
	return count
}

// StreamsOpened counts the stream requests that were granted.
func (b *Bucket) StreamsOpened() (count int) {
	b.cluster.locked(func() { count = b.opened })
	return count
}
