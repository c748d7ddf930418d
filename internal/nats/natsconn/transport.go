package natsconn

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// transport opens the streams of bytes on which nats.go speaks to an endpoint's servers.
type transport struct {
	servers  []*url.URL
	embedded config.Server
	timeout  time.Duration
	api      apiPrefix

	// websocket is true where the transport speaks WebSocket, with compression
	// or not. Then it also does the TLS, if secure is set.
	websocket, compress bool
	secure              func() (*tls.Config, error)
}

// newTransport takes from opts what the transport does in place of nats.go.
func newTransport(opts *nats.Options, list natsurl.List, embedded config.Server) *transport {
	t := &transport{
		servers: list.Servers, embedded: embedded, timeout: opts.Timeout, api: apiPrefix(list.APIPrefix),
		websocket: embedded == nil && strings.HasPrefix(list.Servers[0].Scheme, "ws"), compress: list.Compress,
	}
	if t.websocket && opts.Secure {
		asked := *opts
		t.secure = func() (*tls.Config, error) { return currentTLS(asked) }
		opts.Secure, opts.TLSHandshakeFirst, opts.TLSConfig, opts.RootCAsCB, opts.TLSCertCB = false, false, nil, nil, nil
	}
	return t
}

// clientURL is how nats.go is told of a server.
func (t *transport) clientURL(server url.URL) string {
	if t.websocket || t.embedded != nil {
		server.Scheme, server.Path = "nats", ""
	}
	return server.String()
}

// SkipTLSHandshake is asked of a dialer by nats.go.
func (t *transport) SkipTLSHandshake() bool { return t.websocket }

// configured returns the URL of the server at host:port, or the first if that one was discovered.
func (t *transport) configured(address string) url.URL {
	return *t.servers[max(slices.IndexFunc(t.servers, func(server *url.URL) bool { return server.Host == address }), 0)]
}

// certifiedName is the name to expect in a server's certificate. Clusters
// announce IP addresses, which their certificates seldom name.
func (t *transport) certifiedName(address string) string {
	host, _, _ := net.SplitHostPort(address)
	if known := t.configured(address); net.ParseIP(host) != nil && net.ParseIP(known.Hostname()) == nil {
		return known.Hostname()
	}
	return host
}

// open connects to the server at host:port. ctx bounds the call, not the connection.
func (t *transport) open(ctx context.Context, address string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if t.embedded != nil {
		return t.embedded.InProcessConn()
	}
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || !t.websocket {
		return tcp, err
	}
	framed, err := t.upgrade(ctx, tcp, address)
	if err != nil {
		_ = tcp.Close()
	}
	return framed, err
}
