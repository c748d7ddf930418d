package couchbase

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

type source struct {
	settings *Settings
	env      connector.Env
	address  address
	// subjects has each collection's, by name.
	subjects  map[string]string
	rollbacks prometheus.Counter
	// open is the open reader, or nil.
	open atomic.Pointer[reader]
	// firstEnds is where the vBuckets ended when a single run began.
	firstEnds map[int]uint64
}

var (
	_ connector.Source = (*source)(nil)
	_ connector.Lagger = (*source)(nil)
)

// NewSource implements [connector.SourceSettings].
func (s *Settings) NewSource(env connector.Env) (connector.Source, error) {
	at, err := parseAddress(env.Flow.SourceURL)
	if err != nil {
		return nil, fmt.Errorf("source_url %w", err)
	}
	if s.Checkpoint.Bucket == "" && env.StateStore == "" {
		return nil, errors.New("the flow has nowhere to keep its checkpoints; set state_store, or set checkpoint.bucket to a bucket other than the source")
	}
	made := &source{settings: s, env: env, address: at, subjects: map[string]string{}, rollbacks: prometheus.NewCounter(prometheus.CounterOpts{
		Name: "couchbase_rollbacks_total",
		Help: "Times that Couchbase told the flow to roll a vBucket back.",
	})}
	for _, name := range s.Collections {
		made.subjects[name] = subjects.Token(env.Flow.Stream) + "." + subjects.Token(at.bucket) + "." + subjects.Token(name)
	}
	return made, env.Metrics.Register(made.rollbacks)
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// checkpointName differs between sites and flows, but not between the partitions of one.
func (s *source) checkpointName() string {
	return digest(s.env.Site, cmp.Or(s.settings.share.flowName, s.env.Flow.Name), s.env.Flow.Stream, s.address.bucket)
}

// Open implements [connector.Source].
func (s *source) Open(ctx context.Context) (_ connector.Reader, err error) {
	c, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.close(ctx)
		}
	}()
	start, err := c.findStart(ctx)
	if err != nil {
		return nil, err
	}
	ends, err := c.endsOfRun(ctx)
	if err != nil {
		return nil, err
	}
	r := newReader(c, start)
	if err := r.save(ctx, progressed); err != nil {
		return nil, err
	}
	r.start(ctx, ends)
	s.open.Store(r)
	return r, nil
}

// endsOfRun returns nil unless the flow runs once. An end goes back if a failover has taken it away.
func (c *cluster) endsOfRun(ctx context.Context) (map[int]uint64, error) {
	if !c.env.Once {
		return nil, nil //nolint:nilnil // see above
	}
	ends, err := c.highSeqnos(ctx, nil)
	if err != nil {
		return nil, err
	}
	for vbucket, first := range c.firstEnds {
		ends[vbucket] = min(ends[vbucket], first)
	}
	c.firstEnds = maps.Clone(ends)
	return ends, nil
}

// Lag implements [connector.Lagger]. It counts sequence numbers, so it includes changes that have been replaced since.
func (s *source) Lag(ctx context.Context) (lag connector.Lag, err error) {
	if r := s.open.Load(); r != nil {
		lag.Messages, err = r.behind(ctx, func(vbucket int) uint64 { return r.ledger.position(vbucket).Seqno })
		return lag, err
	}
	c, err := s.connect(ctx)
	if err != nil {
		return lag, err
	}
	defer c.close(ctx)
	start, err := c.findStart(ctx)
	if err == nil {
		lag.Messages, err = c.behind(ctx, start.seqno)
	}
	return lag, err
}
