package natsconn

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// serverMemory carries what one connection learned of a cluster over to the next.
type serverMemory struct {
	mu sync.Mutex
	// discovered holds the host:port of each server that the cluster announced.
	discovered []string
	// previous is the host:port of the last connection.
	previous string
}

// candidate is a server to try. certifiedAs, if set, is the name to expect in its certificate.
type candidate struct {
	url         url.URL
	certifiedAs string
}

// connect tries each server once. Of several failures it reports a refused
// login, since that server was at least reached, or else the first.
func (m *serverMemory) connect(ctx context.Context, e config.Endpoint, name string, log *slog.Logger) (*Conn, error) {
	opts, list, err := clientOptions(e, name)
	if err != nil {
		return nil, classify(address(e), err)
	}
	opts.DiscoveredServersCB = m.learn

	var failure error
	for _, server := range m.candidates(list.Servers) {
		conn, err := server.connect(ctx, opts, e.Server, log)
		if err == nil {
			m.learn(conn.Conn)
			m.mu.Lock()
			m.previous = server.url.Host
			m.mu.Unlock()
			return conn, nil
		}
		if failure == nil || errors.Is(err, connector.ErrLogin) {
			failure = err
		}
	}
	return nil, failure
}

func (c candidate) connect(ctx context.Context, opts nats.Options, embedded config.Server, log *slog.Logger) (*Conn, error) {
	opts.Servers = []string{c.url.String()}
	if c.certifiedAs != "" && opts.TLSConfig != nil {
		opts.TLSConfig = opts.TLSConfig.Clone()
		opts.TLSConfig.ServerName = c.certifiedAs
	}
	where := address(config.Endpoint{URL: c.url.Scheme + "://" + c.url.Host, Server: embedded})
	link, err := dial(ctx, embedded, c.url.Host, opts.Timeout)
	if err != nil {
		return nil, classify(where, err)
	}
	return handshake(ctx, opts, &socket{Conn: link}, where, log)
}

// candidates lists the configured servers before the discovered, whose
// addresses may be private to their site.
func (m *serverMemory) candidates(configured []*url.URL) []candidate {
	m.mu.Lock()
	defer m.mu.Unlock()
	var known, announced []candidate
	for _, server := range configured {
		known = append(known, candidate{url: *server})
	}
	for _, host := range m.discovered {
		if slices.ContainsFunc(configured, func(server *url.URL) bool { return server.Host == host }) {
			continue
		}
		server := candidate{url: *configured[0]}
		server.url.Host = host
		// Clusters announce IP addresses, which their certificates seldom name.
		if net.ParseIP(server.url.Hostname()) != nil && net.ParseIP(configured[0].Hostname()) == nil {
			server.certifiedAs = configured[0].Hostname()
		}
		announced = append(announced, server)
	}
	return append(m.shuffle(known), m.shuffle(announced)...)
}

// shuffle spreads the load, and puts last the server that was just lost: it may be hung.
func (m *serverMemory) shuffle(servers []candidate) []candidate {
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	if i := slices.IndexFunc(servers, func(c candidate) bool { return c.url.Host == m.previous }); i >= 0 {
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
