package elastic

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

const (
	// maxReply leaves room for an error on each item of the largest batch.
	maxReply = 128 << 20
	// askLimit bounds a request that writes nothing.
	askLimit = 10 * time.Second
)

// cluster is the nodes of one cluster, of which it uses one until that fails.
type cluster struct {
	// name is "" for that of target_url.
	name    string
	nodes   []*httpapi.Client
	current atomic.Int64
	timeout time.Duration
	retry   lanes.Retry
	metrics *lanes.Metrics
}

func newCluster(name string, own Cluster, s *Settings, env connector.Env) (*cluster, error) {
	addresses, err := parseNodes(own.URL)
	if err != nil {
		return nil, fmt.Errorf("the URL %w", err)
	}
	c := &cluster{name: name, timeout: s.Timeout, retry: own.Retry}
	for _, at := range addresses {
		node, err := httpapi.New(at, httpapi.Options{TLS: cmp.Or(own.TLS, env.Flow.TargetTLS), Auth: own.Auth, Concurrency: s.Concurrency, Lease: env.Lease})
		if err != nil {
			return nil, err
		}
		c.nodes = append(c.nodes, node)
	}
	c.metrics, err = lanes.NewMetrics(env.Metrics, name)
	return c, err
}

func (c *cluster) closeIdle() {
	for _, node := range c.nodes {
		node.Close()
	}
}

// request is what is asked of any node.
type request struct {
	method, path, query string
	header              http.Header
	body                []byte
	limit               time.Duration
}

// do returns the body of a 2xx reply. Any other is a *[httpapi.StatusError]. It tries each node at most once.
func (c *cluster) do(ctx context.Context, r request) (reply []byte, err error) {
	first := int(c.current.Load())
	for i := range c.nodes {
		at := (first + i) % len(c.nodes)
		if reply, err = r.send(ctx, c.nodes[at]); !errors.Is(err, connector.ErrUnreachable) {
			c.current.Store(int64(at))
			break
		}
	}
	if err != nil && c.name != "" {
		err = fmt.Errorf("cluster %s: %w", c.name, err)
	}
	return reply, err
}

func (r request) send(ctx context.Context, node *httpapi.Client) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, r.limit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, r.method, "", bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.URL = node.URL()
	req.URL.Path, req.URL.RawPath = strings.TrimSuffix(req.URL.Path, "/")+"/"+r.path, ""
	req.URL.RawQuery = strings.Trim(req.URL.RawQuery+"&"+r.query, "&")
	if r.header != nil {
		req.Header = r.header.Clone()
	}
	resp, err := node.Do(req) //nolint:bodyclose // Refusal and ReadBody close it
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, node.Refusal(resp)
	}
	return httpapi.ReadBody(resp, maxReply)
}

// greet returns what the cluster says of itself, and an error only if it cannot
// be reached or refuses the login: a user who may write need not be allowed to ask.
func (c *cluster) greet(ctx context.Context) ([]byte, error) {
	reply, err := c.do(ctx, request{method: http.MethodGet, limit: askLimit})
	if status(err) != 0 && !errors.Is(err, connector.ErrLogin) {
		return nil, nil
	}
	return reply, err
}

// status returns the HTTP status of an unwanted reply, or 0 for any other error.
func status(err error) int {
	if reply, replied := errors.AsType[*httpapi.StatusError](err); replied {
		return reply.Code
	}
	return 0
}
