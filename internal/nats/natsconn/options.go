// Package natsconn makes every NATS connection, from a [config.Endpoint].
//
// There are two kinds. A [Conn] from a [Pool] never reconnects, so what is
// written on it arrives as a prefix, in order. One from [Lasting] reconnects
// for ever. Both read their certificate and credential files at each attempt,
// and no password or token reaches their logs or errors.
package natsconn

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

const (
	// connectTimeout allows for TLS and a login over a long, lossy link.
	connectTimeout = 5 * time.Second
	pingInterval   = 3 * time.Second
	// inProcess stands for an embedded server's address. It is never dialled.
	inProcess = "nats://embedded"
)

// address is how logs and errors name an endpoint.
func address(e config.Endpoint) string {
	if e.Server != nil {
		return "the embedded server"
	}
	return natsurl.Redact(e.URL)
}

func orSilent(log *slog.Logger) *slog.Logger {
	if log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return log
}

// clientOptions returns what both kinds of connection have in common. The
// caller adds a dialer, on the transport, and its handlers.
func clientOptions(e config.Endpoint, name string) (nats.Options, *transport, error) {
	if e.Server != nil {
		e.URL = cmp.Or(e.URL, inProcess)
	}
	list, err := natsurl.Parse(e.URL)
	if err != nil {
		return nats.Options{}, nil, fmt.Errorf("the URL %w", err)
	}
	opts := nats.GetDefaultOptions()
	opts.Name = name
	opts.Timeout = cmp.Or(list.ConnectTimeout, connectTimeout)
	opts.PingInterval = pingInterval
	opts.SkipHostLookup = true // the dialer looks names up, where it can be cancelled
	opts.IgnoreDiscoveredServers = e.Server != nil

	choria := e.Choria != nil && e.Choria.JWTFile != ""
	if e.Server == nil {
		secure(&opts, withContextTLS(e.TLS, list.Context), list, choria)
	}
	switch {
	case list.Credentials != "":
		loginWithJWT(&opts, inFile(list.Credentials), inFile(list.Credentials))
	case list.JWT != "":
		loginWithJWT(&opts, inFile(list.JWT), inFile(list.NKey))
	case list.NKey != "":
		err = loginWithNKey(&opts, inFile(list.NKey))
	case list.Context != nil && list.Context.Login != natsurl.Login{}:
		err = loginFromContext(&opts, list.Context)
	case choria:
		err = loginToChoria(&opts, *e.Choria)
	}
	opts.InboxPrefix = cmp.Or(list.InboxPrefix, opts.InboxPrefix)
	via := newTransport(&opts, list, e.Server)
	return opts, via, err
}

// classify wraps why a connection failed or ended in ErrLogin or ErrUnreachable,
// and adds the remedy where there is one.
func classify(where string, err error) error {
	switch {
	case errors.Is(err, connector.ErrLogin), errors.Is(err, connector.ErrUnreachable):
		return err
	case refusesLogin(err):
		return fmt.Errorf("%s: %w: %w", where, connector.ErrLogin, err)
	}
	if remedy := remedyFor(err); remedy != "" {
		err = fmt.Errorf("%w (%s)", err, remedy)
	}
	return fmt.Errorf("%s: %w: %w", where, connector.ErrUnreachable, err)
}

func remedyFor(err error) string {
	var untrusted *tls.CertificateVerificationError
	var onSocket *net.OpError
	switch {
	case errors.As(err, &untrusted):
		return "name its authority in tls.ca, or add insecure=true to the URL to check no certificate"
	case errors.Is(err, nats.ErrSecureConnWanted):
		return "use nats:// without insecure, and turn off an inherited tls block with source_tls: {} or target_tls: {}"
	case errors.As(err, &onSocket) && onSocket.Op == "read" && errors.Is(err, os.ErrDeadlineExceeded):
		return "the port is open and silent; check that it is the one for NATS clients, and whether it needs ws:// or tls_handshake_first"
	}
	return ""
}
