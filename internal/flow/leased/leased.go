// Package leased makes connections that send nothing once a flow's lease has ended.
//
// The lease is checked before each write to the socket. That covers whatever a
// client library has queued, or repeats by itself, when its process wakes from a freeze.
package leased

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
)

// Dialer opens such connections.
type Dialer struct {
	Net net.Dialer
	// Lease is [connector.Env.Lease]. With nil, the connections are ordinary ones.
	Lease func() error
}

// Dial opens a connection without TLS.
func (d *Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	plain, err := d.Net.DialContext(ctx, network, address)
	if err != nil || d.Lease == nil {
		return plain, err
	}
	return conn{Conn: plain, lease: d.Lease}, nil
}

// DialTLS opens a connection and shakes hands, both within the dialer's timeout.
func (d *Dialer) DialTLS(ctx context.Context, network, address string, settings *tls.Config) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	settings = settings.Clone()
	settings.ServerName = cmp.Or(settings.ServerName, host)

	ctx, cancel := context.WithTimeout(ctx, d.Net.Timeout)
	defer cancel()
	plain, err := d.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	secure := tls.Client(plain, settings)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = plain.Close()
		return nil, err
	}
	return secure, nil
}

type conn struct {
	net.Conn
	lease func() error
}

func (c conn) Write(p []byte) (int, error) {
	if err := c.lease(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
