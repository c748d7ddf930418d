package couchbase

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	userAgent = "sr"
	// readBuffer replaces the client's 20 MiB for each connection.
	readBuffer = 32 << 10
	// What the nodes may send ahead, to all partitions together, and the least and most for one connection.
	totalWindow = 8 << 20
	leastWindow = 64 << 10
	mostWindow  = 4 << 20
)

// connections allows more than the client's 7 s for the dozen requests that open one.
func connections() gocbcore.KVConfig {
	return gocbcore.KVConfig{ConnectionBufferSize: readBuffer, ConnectTimeout: requestTimeout}
}

// agent is what the client's two kinds of connection pool have in common.
type agent interface {
	WaitUntilReady(time.Time, gocbcore.WaitUntilReadyOptions, gocbcore.WaitUntilReadyCallback) (gocbcore.PendingOp, error)
	Close() error
}

// cluster is an open connection to the source's bucket, and to the place of its checkpoints.
type cluster struct {
	*source
	seeds    gocbcore.SeedConfig
	security gocbcore.SecurityConfig
	agents   []agent

	documents *gocbcore.Agent
	dcp       *gocbcore.DCPAgent
	// uuid tells the bucket from an earlier one of its name.
	uuid     string
	vbuckets int
	// collections has the names of those that the flow reads, by id.
	collections map[uint32]string
	checkpoints keyspace
}

// step is a part of connecting, as sr check names it.
type step struct {
	what string
	run  func(context.Context) (found string, err error)
}

func (c *cluster) steps() []step {
	return []step{
		{"source server", c.reach},
		{"source bucket", c.openBucket},
		{"source collections", c.findCollections},
		{"source DCP", c.openDCP},
		{"source checkpoint store", c.findCheckpoints},
	}
}

func (s *source) connect(ctx context.Context) (*cluster, error) {
	c := &cluster{source: s}
	for _, step := range c.steps() {
		if _, err := step.run(ctx); err != nil {
			c.close(ctx)
			return nil, err
		}
	}
	return c, nil
}

// close lets the connections end in the background if ctx ends first.
func (c *cluster) close(ctx context.Context) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		var closing sync.WaitGroup
		for _, a := range c.agents {
			closing.Go(func() { _ = a.Close() }) // nothing is left to send
		}
		closing.Wait()
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}

func (c *cluster) reach(ctx context.Context) (string, error) {
	secure, err := natsconn.TLSConfig(c.env.Flow.SourceTLS, false)
	if err != nil {
		return "", err
	}
	node, err := c.address.findNode(ctx, secure)
	if err != nil {
		return "", err
	}
	login := cmp.Or(c.settings.Auth, c.address.login)
	c.seeds.MemdAddrs = []string{node}
	c.security = gocbcore.SecurityConfig{UseTLS: c.address.secure, Auth: gocbcore.PasswordAuthProvider{Username: login.Username, Password: login.Password}}
	if secure.RootCAs != nil { // a provider that gave nil would turn verification off
		c.security.TLSRootCAProvider = func() *x509.CertPool { return secure.RootCAs }
	}
	return node + " accepts connections", nil
}

func (c *cluster) await(ctx context.Context, a agent) error {
	c.agents = append(c.agents, a)
	options := gocbcore.WaitUntilReadyOptions{ServiceTypes: []gocbcore.ServiceType{gocbcore.MemdService}}
	_, err := call(ctx, func(answer func(*gocbcore.WaitUntilReadyResult, error)) (gocbcore.PendingOp, error) {
		return a.WaitUntilReady(time.Now().Add(2*requestTimeout), options, answer)
	})
	return err
}

func (c *cluster) openAgent(ctx context.Context, bucket string) (*gocbcore.Agent, error) {
	a, err := gocbcore.CreateAgent(&gocbcore.AgentConfig{
		UserAgent: userAgent, BucketName: bucket, SeedConfig: c.seeds, SecurityConfig: c.security,
		IoConfig: gocbcore.IoConfig{UseCollections: true},
		KVConfig: connections(),
	})
	if err == nil {
		err = c.await(ctx, a)
	}
	switch {
	case errors.Is(err, errNoAccess), errors.Is(err, gocbcore.ErrBucketNotFound):
		return nil, fmt.Errorf("bucket %s does not exist, or the user has no role on it", bucket)
	case err != nil:
		return nil, fmt.Errorf("bucket %s: %w", bucket, err)
	}
	return a, nil
}

func (c *cluster) openBucket(ctx context.Context) (_ string, err error) {
	if c.documents, err = c.openAgent(ctx, c.address.bucket); err != nil {
		return "", err
	}
	layout, err := c.documents.ConfigSnapshot()
	if err == nil {
		c.uuid = layout.BucketUUID()
		c.vbuckets, err = layout.NumVbuckets()
	}
	if err != nil {
		return "", fmt.Errorf("bucket %s has no vBuckets, so it cannot be read by DCP: %w", c.address.bucket, err)
	}
	if len(c.own()) == 0 {
		return "", fmt.Errorf("bucket %s has only %d vBuckets, so partitions must not be higher", c.address.bucket, c.vbuckets)
	}
	return fmt.Sprintf("logged in to %s; the flow reads %d of its %d vBuckets", c.address.bucket, len(c.own()), c.vbuckets), nil
}

// own returns the flow's vBuckets.
func (c *cluster) own() []int { return c.settings.share.vbuckets(c.vbuckets) }

func (c *cluster) findCollections(ctx context.Context) (string, error) {
	ids, err := collectionIDs(ctx, c.documents, c.settings.Scope, c.settings.Collections...)
	if err != nil {
		return "", err
	}
	c.collections = map[uint32]string{}
	for i, id := range ids {
		c.collections[id] = c.settings.Collections[i]
	}
	return fmt.Sprintf("found %s in scope %s", strings.Join(c.settings.Collections, ", "), c.settings.Scope), nil
}

func (c *cluster) openDCP(ctx context.Context) (string, error) {
	layout, err := c.documents.ConfigSnapshot()
	if err != nil {
		return "", err
	}
	nodes, err := layout.NumServers()
	if err != nil {
		return "", err
	}
	// A second connection of one name would end the first, even one of sr check.
	name := fmt.Sprintf("%s:%.100s:%s", userAgent, c.env.Flow.Name, rand.Text())
	c.dcp, err = gocbcore.CreateDcpAgent(&gocbcore.DCPAgentConfig{
		UserAgent: userAgent, BucketName: c.address.bucket, SeedConfig: c.seeds, SecurityConfig: c.security, EnableCCCPPoller: true,
		IoConfig: gocbcore.IoConfig{UseCollections: true},
		KVConfig: connections(),
		// The client would drop in silence a value that it cannot decompress.
		CompressionConfig: gocbcore.CompressionConfig{Enabled: true, DisableDecompression: true},
		DCPConfig:         gocbcore.DCPConfig{BufferSize: min(max(totalWindow/nodes/c.settings.share.partitions(), leastWindow), mostWindow)},
	}, name, memd.DcpOpenFlagProducer)
	if err == nil {
		err = c.await(ctx, c.dcp)
	}
	if errors.Is(err, errNoAccess) {
		return "", c.errNoDCPRole()
	} else if err != nil {
		return "", fmt.Errorf("open DCP on bucket %s: %w", c.address.bucket, err)
	}
	return fmt.Sprintf("open on %d nodes", nodes), nil
}

func (c *cluster) errNoDCPRole() error {
	return fmt.Errorf("%w: the user needs the role Data DCP Reader on bucket %s", connector.ErrLogin, c.address.bucket)
}

func (c *cluster) findCheckpoints(ctx context.Context) (_ string, err error) {
	if c.settings.Checkpoint.Bucket != "" {
		if c.checkpoints, err = c.openKeyspace(ctx, c.settings.Checkpoint); err != nil {
			return "", fmt.Errorf("checkpoint: %w", err)
		}
	}
	return c.store().String(), nil
}

func (c *cluster) openKeyspace(ctx context.Context, at Keyspace) (_ keyspace, err error) {
	bucket, agent := cmp.Or(at.Bucket, c.address.bucket), c.documents
	if bucket != c.address.bucket {
		if agent, err = c.openAgent(ctx, bucket); err != nil {
			return keyspace{}, err
		}
	}
	ids, err := collectionIDs(ctx, agent, at.Scope, at.Collection)
	if err != nil {
		return keyspace{}, err
	}
	return keyspace{agent: agent, id: ids[0], name: bucket + "." + at.Scope + "." + at.Collection}, nil
}
