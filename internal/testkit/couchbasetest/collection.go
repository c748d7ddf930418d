package couchbasetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// ClusterVariable names the environment variable that sends tests to a real
// cluster. It holds couchbase://user:password@host:11210/bucket, for a bucket
// of 1,024 vBuckets in which that user may create collections.
const ClusterVariable = "SR_TEST_COUCHBASE"

// Collection is a new collection in the default scope. It is made and written through Couchbase's client.
type Collection struct {
	// URL is its bucket's, and Address is the host and port in that.
	URL, Address string
	Name         string
	// CheckpointSettings are a flow's, to keep its checkpoints in Couchbase.
	CheckpointSettings []string
	// Cluster and Bucket are nil on a real cluster.
	Cluster *Cluster
	Bucket  *Bucket

	t     testing.TB
	agent *gocbcore.Agent
}

// NewCollection makes one on the cluster that [ClusterVariable] names, or else on a stand-in of three nodes.
func NewCollection(t testing.TB) *Collection {
	t.Helper()
	c := &Collection{t: t, URL: os.Getenv(ClusterVariable)}
	if c.URL == "" {
		c.Cluster = Start(t, 3)
		c.Bucket = c.Cluster.Bucket("shop")
		c.URL = c.Bucket.URL()
	}
	address, err := url.Parse(c.URL)
	natstest.Must(t, err)
	password, _ := address.User.Password()
	bucket := strings.TrimPrefix(address.Path, "/")
	c.Address = address.Host
	c.agent, err = gocbcore.CreateAgent(&gocbcore.AgentConfig{
		BucketName:           bucket,
		SeedConfig:           gocbcore.SeedConfig{MemdAddrs: []string{c.Address}},
		SecurityConfig:       gocbcore.SecurityConfig{Auth: gocbcore.PasswordAuthProvider{Username: address.User.Username(), Password: password}},
		IoConfig:             gocbcore.IoConfig{UseCollections: true},
		KVConfig:             gocbcore.KVConfig{ConnectionBufferSize: 4096, ServerWaitBackoff: 50 * time.Millisecond},
		DefaultRetryStrategy: gocbcore.NewBestEffortRetryStrategy(nil),
	})
	natstest.Must(t, err)
	t.Cleanup(func() { c.agent.Close() })
	c.do(func(done chan<- error) (gocbcore.PendingOp, error) {
		options := gocbcore.WaitUntilReadyOptions{ServiceTypes: []gocbcore.ServiceType{gocbcore.MemdService}}
		return c.agent.WaitUntilReady(deadline(), options, func(_ *gocbcore.WaitUntilReadyResult, err error) { done <- err })
	})
	c.Name = c.create(bucket)
	if c.Cluster != nil {
		c.CheckpointSettings = []string{c.Cluster.CheckpointSetting()}
	} else { // the tests have only one bucket there
		c.CheckpointSettings = []string{fmt.Sprintf("checkpoint: {bucket: %q, collection: %s}", bucket, c.create(bucket)), "allow_reread: true"}
	}
	return c
}

func deadline() time.Time { return time.Now().Add(natstest.Patience) }

// create returns once every node knows the collection.
func (c *Collection) create(bucket string) (name string) {
	name, path := "t"+rand.Text()[:12], "/pools/default/buckets/"+bucket+"/scopes/_default/collections"
	c.manage(http.MethodPost, path, "name="+name)
	c.t.Cleanup(func() { c.manage(http.MethodDelete, path+"/"+name, "") })
	for vbucket := 0; vbucket < VBuckets; vbucket += 37 {
		c.delete(name, KeyIn(vbucket, "absent"))
	}
	return name
}

func (c *Collection) manage(method, path, form string) {
	c.do(func(done chan<- error) (gocbcore.PendingOp, error) {
		request := &gocbcore.HTTPRequest{
			Service: gocbcore.MgmtService, Method: method, Path: path, Deadline: deadline(),
			Body: []byte(form), ContentType: "application/x-www-form-urlencoded",
		}
		return c.agent.DoHTTPRequest(request, func(reply *gocbcore.HTTPResponse, err error) {
			if err == nil {
				err = reply.Body.Close()
				if reply.StatusCode != http.StatusOK {
					err = fmt.Errorf("%s %s: status %d", method, path, reply.StatusCode)
				}
			}
			done <- err
		})
	})
}

// Set stores a document.
func (c *Collection) Set(key, body string) {
	c.do(func(done chan<- error) (gocbcore.PendingOp, error) {
		options := gocbcore.SetOptions{Key: []byte(key), Value: []byte(body), ScopeName: "_default", CollectionName: c.Name, Deadline: deadline()}
		return c.agent.Set(options, func(_ *gocbcore.StoreResult, err error) { done <- err })
	})
}

// Delete deletes a document, if there is one.
func (c *Collection) Delete(key string) { c.delete(c.Name, key) }

func (c *Collection) delete(collection, key string) {
	c.do(func(done chan<- error) (gocbcore.PendingOp, error) {
		options := gocbcore.DeleteOptions{Key: []byte(key), ScopeName: "_default", CollectionName: collection, Deadline: deadline()}
		return c.agent.Delete(options, func(_ *gocbcore.DeleteResult, err error) {
			if errors.Is(err, gocbcore.ErrDocumentNotFound) {
				err = nil
			}
			done <- err
		})
	})
}

// do tries again after a failure, since a test may have broken the connection.
func (c *Collection) do(start func(done chan<- error) (gocbcore.PendingOp, error)) {
	c.t.Helper()
	var err error
	for limit := deadline(); time.Now().Before(limit); time.Sleep(20 * time.Millisecond) {
		done := make(chan error, 1)
		if _, err = start(done); err == nil {
			err = <-done
		}
		if err == nil {
			return
		}
	}
	c.t.Fatal(err)
}
