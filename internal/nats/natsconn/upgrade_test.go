package natsconn

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// greet secures a socket to a peer that sends greeting, and then a PING under TLS if the client begins that.
func greet(t *testing.T, peer authority, greeting string, opts nats.Options) (*socket, error) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	address := listener.Addr().String()
	client, server := must(net.Dial("tcp", address)), must(listener.Accept())
	t.Cleanup(func() { _ = client.Close() })
	settings := &tls.Config{Certificates: []tls.Certificate{peer.pair(t)}}
	go func() {
		defer server.Close()
		_, _ = io.WriteString(server, greeting)
		_, _ = io.WriteString(tls.Server(server, settings), "PING\r\n")
	}()
	s := newSocket(client, &transport{servers: []*url.URL{{Host: address}}})
	opts.Timeout = natstest.Patience
	return s, s.secureIfAsked(t.Context(), opts, address)
}

func TestAGreetingBeforeTLSNamesNoOtherServer(t *testing.T) {
	t.Parallel()
	peer := newAuthority(t)
	trusted := must(TLSConfig(peer.files(), false))
	others := `"connect_urls":["` + natstest.FreeAddr(t) + `"]`
	for offer, asked := range map[string]bool{`"tls_required":true`: false, `"tls_available":true`: true} {
		s, err := greet(t, peer, "INFO {"+others+`,"nonce":"n",`+offer+"}\r\n", nats.Options{Secure: asked, TLSConfig: trusted})
		natstest.Must(t, err)
		got, _ := io.ReadAll(s)
		if want := `INFO {"nonce":"n",` + offer + "}\r\nPING\r\n"; string(got) != want {
			t.Errorf("nats.go reads %q, want %q", got, want)
		}
	}
}

func TestAPlainGreetingIsPassedOnUnchanged(t *testing.T) {
	t.Parallel()
	greeting := `INFO {"tls_available":true, "connect_urls":["` + natstest.FreeAddr(t) + `"]} ` + "\r\n"
	s, err := greet(t, newAuthority(t), greeting, nats.Options{})
	natstest.Must(t, err)
	if _, secured := s.stream.(*tls.Conn); secured || s.tap.passed.String() != greeting {
		t.Errorf("TLS is %v, and nats.go reads %q", secured, s.tap.passed.String())
	}
}

func TestAnUpgradeIsRefused(t *testing.T) {
	t.Parallel()
	peer := newAuthority(t)
	opts := nats.Options{Secure: true, TLSConfig: must(TLSConfig(newAuthority(t).files(), false))}
	for greeting, want := range map[string]error{
		`INFO {"tls_required":true}`:  nats.ErrTLS, // another authority signed its certificate
		`INFO {"tls_required":false}`: nats.ErrSecureConnWanted,
		`INFO {"tls_required"`:        errNotNATS,
		"HTTP/1.1 400 Bad Request":    errNotNATS,
	} {
		if _, err := greet(t, peer, greeting+"\r\n", opts); !errors.Is(err, want) {
			t.Errorf("%s gives %v, want %v", greeting, err, want)
		}
	}
}

func TestPlainTextAfterTheGreetingIsNotTakenAsSecure(t *testing.T) {
	t.Parallel()
	peer := newAuthority(t)
	s, err := greet(t, peer, "INFO {\"tls_required\":true}\r\nINFO {\"added\":true}\r\n", nats.Options{TLSConfig: must(TLSConfig(peer.files(), false))})
	if err != nil {
		return // the line came late, and broke the handshake
	}
	if got, _ := io.ReadAll(s); strings.Contains(string(got), "added") {
		t.Errorf("nats.go reads %q", got)
	}
}
