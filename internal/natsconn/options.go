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
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/natsurl"
)

const (
	// connectTimeout allows for TLS and a login over a long, lossy link.
	connectTimeout = 5 * time.Second
	pingInterval   = 3 * time.Second
	// inProcess stands for an embedded server's address. It is never dialled.
	inProcess = "nats://embedded"
)

// errCredentials marks a fault in our own credentials, found before they were sent.
var errCredentials = errors.New("credentials")

// Redact returns a list of URLs, of any scheme, without passwords, tokens or options.
func Redact(urls string) string { return natsurl.Redact(urls) }

// address is how logs and errors name an endpoint.
func address(e config.Endpoint) string {
	if e.Server != nil {
		return "the embedded server"
	}
	return Redact(e.URL)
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
		secure(&opts, e.TLS, list, choria)
	}
	switch {
	case list.Credentials != "":
		loginFromFiles(&opts, list.Credentials, list.Credentials)
	case list.JWT != "":
		loginFromFiles(&opts, list.JWT, list.NKey)
	case list.NKey != "":
		err = loginWithNKey(&opts, list.NKey)
	case choria:
		err = loginToChoria(&opts, *e.Choria)
	}
	via := newTransport(&opts, list, e.Server)
	return opts, via, err
}

// loginFromFiles logs in with a user JWT. The files need not exist yet.
func loginFromFiles(opts *nats.Options, jwtFile, seedFile string) {
	// nats.go calls UserJWT, then SignatureCB, under the connection's lock.
	var current nats.Options
	opts.UserJWT = func() (string, error) {
		if err := nats.UserCredentials(jwtFile, seedFile)(&current); err != nil {
			return "", credentialsError(err)
		}
		token, err := current.UserJWT()
		return token, credentialsError(err)
	}
	opts.SignatureCB = func(nonce []byte) ([]byte, error) {
		signature, err := current.SignatureCB(nonce)
		return signature, credentialsError(err)
	}
}

func loginWithNKey(opts *nats.Options, seedFile string) error {
	login, err := nats.NkeyOptionFromSeed(seedFile)
	if err != nil {
		return credentialsError(err)
	}
	return login(opts)
}

func credentialsError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errCredentials, err)
}

func refusesLogin(err error) bool {
	for _, refusal := range []error{
		errCredentials, nats.ErrAuthorization, nats.ErrAuthExpired, nats.ErrAuthRevoked, nats.ErrAccountAuthExpired,
	} {
		if errors.Is(err, refusal) {
			return true
		}
	}
	return false
}

// classify wraps why a connection failed or ended in ErrLogin or ErrUnreachable,
// and adds the remedy where there is one.
func classify(where string, err error) error {
	var untrusted *tls.CertificateVerificationError
	switch {
	case errors.Is(err, connector.ErrLogin), errors.Is(err, connector.ErrUnreachable):
		return err
	case refusesLogin(err):
		return fmt.Errorf("%s: %w: %w", where, connector.ErrLogin, err)
	case errors.As(err, &untrusted):
		return fmt.Errorf("%s: %w: %w (name its authority in tls.ca, or add insecure=true to the URL to check no certificate)",
			where, connector.ErrUnreachable, err)
	}
	return fmt.Errorf("%s: %w: %w", where, connector.ErrUnreachable, err)
}
