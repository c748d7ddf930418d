// Package heartbeat publishes messages that show that a site, and the path from
// it, is alive. A heartbeat counts as published only once a stream has stored
// it, and one that fails is not repeated: the next carries a newer time.
package heartbeat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// The headers on every heartbeat. Configured headers cannot replace them.
const (
	OriginatorHeader = "Choria-SR-Originator"
	SubjectHeader    = "Choria-SR-Subject"
)

// ackTimeout is how long a heartbeat may take to be stored.
const ackTimeout = 5 * time.Second

// Options configure a [Publisher]. The zero value is usable.
type Options struct {
	// Site labels the metrics.
	Site string
	// Host is the originator. Empty means the machine's host name.
	Host string
	// Logger is silent when nil.
	Logger *slog.Logger
	// Metrics exports nothing when nil.
	Metrics prometheus.Registerer
}

// Publisher publishes a site's heartbeats.
type Publisher struct {
	conn     *natsconn.Reconnecting
	log      *slog.Logger
	subjects []subject
	paused   prometheus.Gauge
}

type subject struct {
	name     string
	interval time.Duration
	header   nats.Header
	// fault is why the last heartbeat was not stored.
	fault *atomic.Pointer[error]
	subjectMetrics
}

// New returns a Publisher on nc. It takes cfg as validated: each subject has its
// own interval, and all of its headers.
func New(nc *nats.Conn, cfg config.Heartbeats, opts Options) (*Publisher, error) {
	if nc == nil {
		return nil, errors.New("heartbeats need a connection")
	}
	if opts.Host == "" {
		host, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("name this host for heartbeats: %w", err)
		}
		opts.Host = host
	}
	m := newMetrics(opts.Site, opts.Host)
	p := &Publisher{conn: natsconn.Adopt(nc), log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), paused: m.paused}
	for _, s := range cfg.Subjects {
		if s.Interval <= 0 {
			return nil, fmt.Errorf("heartbeat %q has no interval", s.Subject)
		}
		header := nats.Header{}
		for name, value := range s.Headers {
			header.Set(name, value)
		}
		header.Set(OriginatorHeader, opts.Host)
		header.Set(SubjectHeader, s.Subject)
		p.subjects = append(p.subjects, subject{s.Subject, s.Interval, header, new(atomic.Pointer[error]), m.bind(s.Subject)})
	}
	m.subjects.Set(float64(len(p.subjects)))
	m.paused.Set(1)
	if err := m.register(opts.Metrics); err != nil {
		return nil, fmt.Errorf("register the heartbeats' metrics: %w", err)
	}
	return p, nil
}

// Run publishes on every subject, at once and then at its interval, until ctx
// ends. It may then be called again, so it suits an election's Lead.
func (p *Publisher) Run(ctx context.Context) {
	p.paused.Set(0)
	defer p.paused.Set(1)
	var running sync.WaitGroup
	for _, s := range p.subjects {
		running.Go(func() {
			ticker := time.NewTicker(s.interval)
			defer ticker.Stop()
			defer s.fault.Store(nil)
			for ctx.Err() == nil {
				p.publish(ctx, s)
				select {
				case <-ticker.C:
				case <-ctx.Done():
				}
			}
		})
	}
	<-ctx.Done()
	running.Wait()
}

// Err names the first subject whose last heartbeat was not stored. It is nil while Run is not running.
func (p *Publisher) Err() error {
	for _, s := range p.subjects {
		if err := s.fault.Load(); err != nil {
			return fmt.Errorf("%s: %w", s.name, *err)
		}
	}
	return nil
}

func (p *Publisher) publish(ctx context.Context, s subject) {
	start := time.Now()
	err := p.store(ctx, &nats.Msg{Subject: s.name, Header: s.header, Data: strconv.AppendInt(nil, start.Unix(), 10)})
	switch {
	case err == nil:
		s.took.Observe(time.Since(start).Seconds())
		s.published.Inc()
		s.fault.Store(nil)
	case ctx.Err() == nil:
		p.log.Error("could not publish a heartbeat", "subject", s.name, "error", err)
		s.failed.Inc()
		s.fault.Store(&err)
	}
}

func (p *Publisher) store(ctx context.Context, msg *nats.Msg) error {
	ctx, cancel := context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	conn, err := p.awaitConn(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	_, err = jsapi.Publish(ctx, conn, msg)
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("no stream listens on the subject, or it has no leader: %w", err)
	}
	return err
}

// awaitConn waits out a reconnection. The client would keep a message meanwhile,
// and send it when it is stale and another node may lead.
func (p *Publisher) awaitConn(ctx context.Context) (*natsconn.Conn, error) {
	for {
		conn, err := p.conn.Current()
		if err == nil {
			return conn, nil
		}
		if backoff.Sleep(ctx, 20*time.Millisecond) != nil {
			return nil, err
		}
	}
}
