// Package monitor serves a replicator's metrics, health, status and controls over HTTP.
//
// Metrics and the bare answers of the probes go to anyone who can connect. What
// names the ends or quotes their errors stays on this machine unless the
// operator has chosen an address, and the controls need the token.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/replicator"
)

const (
	readTimeout    = 10 * time.Second
	writeTimeout   = time.Minute // a CPU profile extends it by its own length
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	// closeTimeout lets a request in progress, such as the one that asked for the shutdown, be answered.
	closeTimeout = 200 * time.Millisecond
)

// Options say what a [Monitor] shows and controls.
type Options struct {
	Status  func() replicator.Status
	Fleet   func() replicator.Fleet
	Metrics prometheus.Gatherer
	// Reload does what SIGHUP does, and may call [Monitor.Apply].
	Reload func() error
	// Shutdown does what SIGTERM does, and does not wait.
	Shutdown func()
	// Logger is silent when nil.
	Logger *slog.Logger
}

// Monitor is the HTTP server. It listens where the last configuration that was applied says.
type Monitor struct {
	opts   Options
	access atomic.Pointer[access]

	mu      sync.Mutex
	current *server // nil while monitor_port is 0
	closed  bool
	running sync.WaitGroup
	// closing ends the requests that servers of earlier addresses are still answering.
	closing context.Context
	abandon context.CancelFunc
}

// access holds the settings that change without a new listener.
type access struct {
	profiling bool
	token     string
}

type server struct {
	address
	listener net.Listener
	http     *http.Server
}

type address struct {
	host string
	port int
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(a.port)) }

// New returns a Monitor that does not listen yet.
func New(opts Options) *Monitor {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	m := &Monitor{opts: opts}
	m.closing, m.abandon = context.WithCancel(context.Background())
	return m
}

// Apply follows monitor_port, monitor_host, profiling and control_token. If the
// address cannot be listened on, the rest is applied and the last address stays.
func (m *Monitor) Apply(cfg *config.Config) error {
	m.access.Store(&access{profiling: cfg.Profiling, token: cfg.ControlToken})
	m.mu.Lock()
	defer m.mu.Unlock()
	old, wanted := m.current, address{cfg.MonitorHost, cfg.MonitorPort}
	if m.closed || old != nil && old.address == wanted {
		return nil
	}
	m.retire() // first, as the two addresses may overlap
	err := m.listen(wanted)
	if err != nil && old != nil {
		return errors.Join(err, m.listen(old.address))
	}
	return err
}

// Close stops listening, and returns when no request is being answered.
func (m *Monitor) Close() {
	m.mu.Lock()
	m.closed = true
	m.retire()
	m.mu.Unlock()
	defer time.AfterFunc(closeTimeout, m.abandon).Stop()
	m.running.Wait()
	m.abandon()
}

func (m *Monitor) listen(at address) error {
	if at.port == 0 {
		return nil
	}
	listener, err := net.Listen("tcp", at.String())
	if err != nil {
		return fmt.Errorf("monitor_port: %w", err)
	}
	s := &server{address: at, listener: listener, http: &http.Server{
		Handler:        m.handler(at.host),
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(m.opts.Logger.Handler(), slog.LevelWarn),
	}}
	m.current = s
	m.opts.Logger.Info("the monitor is listening", "address", listener.Addr().String())
	m.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			m.opts.Logger.Error("the monitor has stopped", "error", err)
		}
	})
	return nil
}

// retire frees the address at once. It does not wait for requests, one of which may be its caller.
func (m *Monitor) retire() {
	s := m.current
	if s == nil {
		return
	}
	m.current = nil
	s.listener.Close()
	m.running.Go(func() {
		_ = s.http.Shutdown(m.closing) // Close ends what it leaves
		s.http.Close()
	})
}
