package natsconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// serverMemory carries what one connection learned of a cluster over to the next.
type serverMemory struct {
	// only is the name of the server to connect to, or "" for any.
	only string

	mu sync.Mutex
	// discovered holds the host:port of each server that the cluster announced.
	discovered []string
	// previous is the host:port of the last connection.
	previous string
}

// connect tries each server once. Of several failures it reports a refused
// login, since that server was at least reached, or else the first.
func (m *serverMemory) connect(ctx context.Context, e config.Endpoint, name string, log *slog.Logger) (*Conn, error) {
	opts, via, err := clientOptions(e, name)
	if err != nil {
		return nil, classify(address(e), err)
	}
	opts.DiscoveredServersCB = m.learn

	if m.only != "" {
		return connectNamed(ctx, m.only, opts, via, log)
	}

	var failure error
	for _, server := range m.candidates(via.servers) {
		conn, err := connectTo(ctx, server, opts, via, log)
		if err == nil {
			m.learn(conn.Conn)
			m.mu.Lock()
			m.previous = server.Host
			m.mu.Unlock()
			return conn, nil
		}
		if failure == nil || errors.Is(err, connector.ErrLogin) {
			failure = err
		}
	}
	return nil, failure
}

// connectNamed tries the configured servers at once: only a handshake tells a server's name.
func connectNamed(ctx context.Context, name string, opts nats.Options, via *transport, log *slog.Logger) (*Conn, error) {
	ctx, found := context.WithCancel(ctx)
	defer found()
	var named atomic.Pointer[Conn]
	var trying sync.WaitGroup
	for _, server := range via.servers {
		trying.Go(func() {
			conn, err := connectTo(ctx, *server, opts, via, log)
			switch {
			case err != nil:
			case conn.ConnectedServerName() == name && named.CompareAndSwap(nil, conn):
				found()
			default:
				conn.Abort(nil)
				conn.awaitClosed()
			}
		})
	}
	trying.Wait()
	if named.Load() == nil {
		return nil, fmt.Errorf("%w: no URL leads to server %s", connector.ErrUnreachable, name)
	}
	return named.Load(), nil
}

func connectTo(ctx context.Context, server url.URL, opts nats.Options, via *transport, log *slog.Logger) (*Conn, error) {
	opts.Servers = []string{via.clientURL(server)}
	where := address(config.Endpoint{URL: server.Scheme + "://" + server.Host, Server: via.embedded})
	link, err := via.open(ctx, server.Host)
	if err != nil {
		return nil, classify(where, err)
	}
	socket := newSocket(link, via)
	if err := socket.secureIfAsked(ctx, opts, server.Host); err != nil {
		_ = socket.Close()
		return nil, classify(where, cmp.Or(context.Cause(ctx), err))
	}
	conn, err := handshake(ctx, opts, socket, where, log)
	if err != nil {
		return nil, err
	}
	conn.redial = func(ctx context.Context) (*Conn, error) { return connectTo(ctx, server, opts, via, log) }
	return conn, nil
}

// candidates lists the configured servers before the discovered, whose
// addresses may be private to their site.
func (m *serverMemory) candidates(configured []*url.URL) []url.URL {
	m.mu.Lock()
	defer m.mu.Unlock()
	var known, announced []url.URL
	for _, server := range configured {
		known = append(known, *server)
	}
	for _, host := range m.discovered {
		if !slices.ContainsFunc(known, func(server url.URL) bool { return server.Host == host }) {
			server := known[0]
			server.Host = host
			announced = append(announced, server)
		}
	}
	return append(m.shuffle(known), m.shuffle(announced)...)
}

// shuffle spreads the load, and puts last the server that was just lost: it may be hung.
func (m *serverMemory) shuffle(servers []url.URL) []url.URL {
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	if i := slices.IndexFunc(servers, func(server url.URL) bool { return server.Host == m.previous }); i >= 0 {
		last := len(servers) - 1
		servers[i], servers[last] = servers[last], servers[i]
	}
	return servers
}

func (m *serverMemory) learn(nc *nats.Conn) {
	var hosts []string
	for _, server := range nc.Servers() {
		if u, err := url.Parse(server); err == nil {
			hosts = append(hosts, u.Host)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.discovered = hosts
}
