package natsconn

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// authority is a self-signed certificate for 127.0.0.1, good for a server and a client.
type authority struct{ file, keyFile string }

func newAuthority(t *testing.T) authority {
	public, private, err := ed25519.GenerateKey(nil)
	natstest.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return authority{
		file:    write(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		keyFile: write(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})),
	}
}

func (a authority) files() *config.TLS { return &config.TLS{CA: a.file, Cert: a.file, Key: a.keyFile} }

func (a authority) pair(t *testing.T) tls.Certificate {
	settings, err := TLSConfig(a.files(), false)
	natstest.Must(t, err)
	return settings.Certificates[0]
}

func TestRotatedCertificatesAreUsed(t *testing.T) {
	t.Parallel()
	ours, theirs := newAuthority(t), newAuthority(t)
	url := startServer(t, func(o *server.Options) {
		o.TLSConfig = must(TLSConfig(theirs.files(), false))
		o.TLSConfig.ClientCAs, o.TLSConfig.ClientAuth = o.TLSConfig.RootCAs, tls.RequireAndVerifyClientCert
	}).ClientURL()
	e, pool := config.Endpoint{URL: url, TLS: ours.files()}, newPool(t)
	var log journal
	nc := lasting(t, t.Context(), e, log.logger())
	log.await(t, "tls.ca")
	if _, err := pool.Get(t.Context(), e); err == nil {
		t.Fatal("an unknown authority was trusted")
	}

	replace(t, ours.file, must(os.ReadFile(theirs.file)))
	replace(t, ours.keyFile, must(os.ReadFile(theirs.keyFile)))
	natstest.Must(t, get(t, pool, e).Flush())
	natstest.Eventually(t, natstest.Patience, "a connection", nc.IsConnected)
}

func TestHandshakeFirst(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	url := startServer(t, func(o *server.Options) {
		o.TLSConfig, o.TLSHandshakeFirst = &tls.Config{Certificates: []tls.Certificate{ca.pair(t)}}, true
	}).ClientURL()
	accepted(t, config.Endpoint{URL: url + "?tls_handshake_first", TLS: &config.TLS{CA: ca.file}})
	refused(t, config.Endpoint{URL: url + "?connect_timeout=100ms", TLS: &config.TLS{CA: ca.file}}, connector.ErrUnreachable, "timeout")
}

func TestTLSIsNeverDropped(t *testing.T) {
	t.Parallel()
	plain := startServer(t, func(*server.Options) {}).Addr().String()
	refused(t, at("tls://"+plain), connector.ErrUnreachable, "does not offer")
	refused(t, config.Endpoint{URL: plain, TLS: newAuthority(t).files()}, connector.ErrUnreachable, "does not offer")
}

func TestTLSConfigNamesTheFile(t *testing.T) {
	junk := write(t, []byte("junk"))
	for _, files := range []config.TLS{{CA: junk}, {CA: junk + "x"}, {Cert: junk, Key: junk}} {
		if _, err := TLSConfig(&files, false); err == nil || !strings.Contains(err.Error(), junk) {
			t.Errorf("%+v gives %v", files, err)
		}
	}
}
