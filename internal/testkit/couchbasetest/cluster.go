// Package couchbasetest is a stand-in for Couchbase Server, written from the
// protocol's documents in couchbase/kv_engine.
//
// It shares no framing with Couchbase's client, so that each checks the other.
// What passes here agrees with those documents and that client, and has not
// thereby met a real server: see [NewCollection].
package couchbasetest

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The accounts of every cluster. Reader may not write documents.
const (
	User     = "shop"
	Reader   = "reader"
	Password = "open-sesame"
)

// Cluster is a few nodes on loopback. Its methods, and its buckets', may be called from any goroutine.
type Cluster struct {
	management *httptest.Server
	running    sync.WaitGroup
	vbuckets   int

	// mu guards these, and every bucket and stream.
	mu       sync.Mutex
	nodes    []*node
	buckets  map[string]*Bucket
	sessions map[*session]struct{}
	revision int
	stopped  bool
}

type node struct {
	address, secureAddress string
	// advertised is where clients are told to find it.
	advertised string
}

// Start starts a cluster with no buckets.
func Start(t testing.TB, nodes int) *Cluster {
	t.Helper()
	c := &Cluster{vbuckets: VBuckets, buckets: map[string]*Bucket{}, sessions: map[*session]struct{}{}, revision: 1}
	c.management = httptest.NewServer(c.managementAPI())
	secure := httptest.NewTLSServer(nil) // for its certificate
	secure.Close()
	c.management.TLS = &tls.Config{Certificates: secure.TLS.Certificates, MinVersion: tls.VersionTLS12}
	t.Cleanup(c.stop)
	for i := range nodes {
		address := c.listen(t, i, nil)
		c.nodes = append(c.nodes, &node{address: address, advertised: address, secureAddress: c.listen(t, i, c.management.TLS)})
	}
	return c
}

// StartSmall is Start with [FewVBuckets]. A flow has a stream for each, so many tests at once would starve each other with more.
func StartSmall(t testing.TB, nodes int) *Cluster {
	t.Helper()
	c := Start(t, nodes)
	c.vbuckets = FewVBuckets
	return c
}

func (c *Cluster) listen(t testing.TB, node int, secure *tls.Config) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	natstest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	c.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if secure != nil {
				conn = tls.Server(conn, secure)
			}
			c.running.Go(func() { c.serve(conn, node) })
		}
	})
	return listener.Addr().String()
}

func (c *Cluster) stop() {
	c.locked(func() { c.stopped = true })
	c.Cut()
	c.running.Wait()
	c.management.Close()
}

func (c *Cluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// Address is the host and port of the first node.
func (c *Cluster) Address() string { return c.nodes[0].address }

// Certificate is that of every node, in DER, and is its own authority.
func (c *Cluster) Certificate() []byte { return c.management.TLS.Certificates[0].Certificate[0] }

// Advertise tells clients to reach the first node at address, such as that of a link.
func (c *Cluster) Advertise(address string) {
	c.locked(func() {
		c.nodes[0].advertised = address
		c.revision++
	})
}

// Cut breaks every connection. New ones are welcome.
func (c *Cluster) Cut() {
	c.eachSession(func(s *session) { s.conn.Close() })
}

// SendNoops sends one on each DCP connection, and returns how many.
func (c *Cluster) SendNoops() (sent int) {
	c.eachSession(func(s *session) {
		if s.producer != nil {
			s.send(packet{magic: magicRequest, opcode: opNoop})
			sent++
		}
	})
	return sent
}

// NoopsAnswered counts the replies on the connections that are open.
func (c *Cluster) NoopsAnswered() (answered int) {
	c.eachSession(func(s *session) { answered += s.noopsAnswered })
	return answered
}

// HeldBack reports whether flow control has stopped a connection that has more to send.
func (c *Cluster) HeldBack() (held bool) {
	c.eachSession(func(s *session) { held = held || s.producer != nil && s.producer.isFull() })
	return held
}

func (c *Cluster) eachSession(do func(*session)) {
	c.locked(func() {
		for s := range c.sessions {
			do(s)
		}
	})
}

func port(address string) uint16 { return netip.MustParseAddrPort(address).Port() }

// clusterMap is what a client routes by.
func (b *Bucket) clusterMap() []byte {
	type object = map[string]any
	var servers []string
	var nodes, services []object
	management := b.cluster.management.Listener.Addr().String()
	for _, n := range b.cluster.nodes {
		servers = append(servers, n.advertised)
		nodes = append(nodes, object{"hostname": management})
		services = append(services, object{"hostname": "127.0.0.1", "services": object{
			"kv": port(n.advertised), "kvSSL": port(n.secureAddress), "mgmt": port(management), "mgmtSSL": port(management),
		}})
	}
	owners := make([][2]int, len(b.vbuckets))
	for i, v := range b.vbuckets {
		owners[i] = [2]int{v.active, v.replica}
	}
	text, err := json.Marshal(object{
		"rev": b.cluster.revision, "name": b.name, "uuid": b.uuid, "nodeLocator": "vbucket", "nodes": nodes, "nodesExt": services,
		"bucketCapabilities": []string{"collections", "dcp", "cccp", "xattr", "nodesExt"},
		"vBucketServerMap":   object{"hashAlgorithm": "CRC", "numReplicas": 1, "serverList": servers, "vBucketMap": owners},
	})
	if err != nil {
		panic(fmt.Sprint("the cluster map: ", err))
	}
	return text
}
