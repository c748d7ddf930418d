package natsconn

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
)

// secureIfAsked begins TLS where the settings or the server ask for it. It is done here
// and not by nats.go, because raw messages have to be read and written above it.
func (s *socket) secureIfAsked(ctx context.Context, opts nats.Options, address string) error {
	if s.websocket { // it has its own
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	_ = s.SetDeadline(time.Now().Add(opts.Timeout)) // nats.go sets its own next
	if opts.TLSHandshakeFirst {
		return s.startTLS(opts, address)
	}

	// A server sends nothing after its greeting until the client has spoken.
	greeting, err := bufio.NewReader(io.LimitReader(s.stream, maxLine)).ReadBytes('\n')
	if err != nil {
		return err
	}
	var info map[string]json.RawMessage
	if fields, ok := bytes.CutPrefix(greeting, []byte("INFO ")); !ok || json.Unmarshal(fields, &info) != nil {
		return errNotNATS
	}
	required, available := string(info["tls_required"]) == "true", string(info["tls_available"]) == "true"
	switch {
	case !required && !opts.Secure:
		s.tap.passed.Write(greeting)
		return nil
	case !required && !available:
		return fmt.Errorf("%w: the settings ask for TLS, and the server does not offer it", nats.ErrSecureConnWanted)
	}
	// Anybody on the way could have written the greeting, so no login may go to the servers that it names.
	delete(info, "connect_urls")
	fields, err := json.Marshal(info)
	if err != nil {
		return err
	}
	fmt.Fprintf(&s.tap.passed, "INFO %s\r\n", fields)
	return s.startTLS(opts, address)
}

func (s *socket) startTLS(opts nats.Options, address string) error {
	opts.TLSConfig = cmp.Or(opts.TLSConfig, baseTLS(false))
	settings, err := currentTLS(opts)
	if err != nil {
		return err
	}
	settings.ServerName = s.certifiedName(address)
	secured := tls.Client(s.stream, settings)
	if err := secured.Handshake(); err != nil {
		return fmt.Errorf("%w: %w", nats.ErrTLS, err)
	}
	s.stream = secured
	return nil
}
