// Package httpapi is the HTTP client of every connector that speaks HTTP.
//
// Credentials go only to the configured server, since no redirect is followed,
// and never into an error. Certificate files are read for each new connection.
// A request has no time limit but its context's.
package httpapi

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/leased"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	connectLimit = 10 * time.Second
	idleLimit    = 60 * time.Second
	socketBuffer = 32 << 10
)

// Options are what a [Client] needs besides its address.
type Options struct {
	TLS      *config.TLS
	Auth     *Auth
	Sessions Sessions
	// Concurrency is how many requests may be in flight, and so how many connections are kept.
	Concurrency int
	// Uncompressed asks for replies as they are, which is quicker where they are short.
	Uncompressed bool
	// Header is what the caller adds to each request. Its values may be secrets.
	Header http.Header
	// Lease is [connector.Env.Lease], for a client that writes to a target.
	Lease func() error
}

// Client talks to one server. It is safe for concurrent use.
type Client struct {
	address   Address
	auth      Auth
	transport *http.Transport
	session   session
	// secrets are kept out of errors, as the session's cookies are.
	secrets []string
}

// New touches no network.
func New(at Address, opts Options) (*Client, error) {
	c := &Client{address: at, auth: opts.Auth.complete(at, opts.Sessions)}
	c.secrets = secretsOf(at, c.auth, opts.Header)
	c.session.turn = make(chan struct{}, 1)
	if c.auth.Session != "" {
		c.session.cookies = map[string]string{c.auth.Cookie: c.auth.Session}
	}

	dialer := &leased.Dialer{Net: net.Dialer{Timeout: connectLimit, KeepAlive: 15 * time.Second}, Lease: opts.Lease}
	c.transport = &http.Transport{
		Proxy:       http.ProxyFromEnvironment,
		DialContext: dialer.Dial,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			settings, err := natsconn.TLSConfig(opts.TLS, at.Insecure)
			if err != nil {
				return nil, err
			}
			return dialer.DialTLS(ctx, network, address, settings)
		},
		DisableCompression:  opts.Uncompressed,
		TLSHandshakeTimeout: connectLimit,
		MaxIdleConnsPerHost: max(opts.Concurrency, 2),
		IdleConnTimeout:     idleLimit,
		ReadBufferSize:      socketBuffer,
		WriteBufferSize:     socketBuffer,
	}
	// Through a proxy the transport shakes hands itself, with settings that are read once.
	if proxy, _ := c.transport.Proxy(&http.Request{URL: &at.URL}); proxy != nil {
		var err error
		if c.transport.TLSClientConfig, err = natsconn.TLSConfig(opts.TLS, at.Insecure); err != nil {
			return nil, err
		}
	} else if c.auth.LoginURL == "" {
		c.transport.Proxy = nil // every request goes to this host, so none need ask again
	}
	return c, nil
}

// URL returns a copy of the server's URL, which holds no user.
func (c *Client) URL() *url.URL {
	u := c.address.URL
	return &u
}

// Close closes the idle connections. The client can still be used.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Do sends req with the credentials, and returns the reply whatever its
// status: see [Client.Refusal]. When a session has expired it logs in again
// and repeats the request, if it has no body or has GetBody.
//
// A failure to connect or to get a reply wraps [connector.ErrUnreachable].
func (c *Client) Do(req *http.Request) (*http.Response, error) {
	switch c.auth.Type {
	case Basic:
		req.SetBasicAuth(c.auth.Username, c.auth.Password)
	case Bearer:
		req.Header.Set("Authorization", bearer(c.auth.Token))
	case APIKey:
		req.Header.Set("Authorization", "ApiKey "+encodedKey(c.auth.APIKey))
	case Session:
		return c.doInSession(req)
	}
	return c.send(req)
}

// HTTP adapts c for a library that wants an [http.Client].
func (c *Client) HTTP() *http.Client {
	return &http.Client{
		Transport:     roundTripper{c},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type roundTripper struct{ client *Client }

func (r roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	return r.client.Do(req.Clone(req.Context()))
}

func (c *Client) send(req *http.Request) (*http.Response, error) {
	if _, set := req.Header["User-Agent"]; !set {
		req.Header.Set("User-Agent", "sr")
	}
	resp, err := c.transport.RoundTrip(req)
	if err == nil {
		return resp, nil
	}
	if errors.Is(req.Context().Err(), context.Canceled) && errors.Is(err, context.Canceled) {
		return nil, err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		err = fmt.Errorf("%w (name its authority as ca in the TLS settings)", err)
	}
	// The path and the query are left out: either may be a secret.
	return nil, fmt.Errorf("%s is %w: %w", req.URL.Host, connector.ErrUnreachable, err)
}

// bearer forgives the line break that ends a token read from a file.
func bearer(token string) string { return "Bearer " + strings.TrimSpace(token) }

// encodedKey takes either form in which Elasticsearch gives out an API key. Base64 has no colon.
func encodedKey(key string) string {
	key = strings.TrimSpace(key)
	if strings.Contains(key, ":") {
		return base64.StdEncoding.EncodeToString([]byte(key))
	}
	return key
}
