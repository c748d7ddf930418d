package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// certificate is a pair of files for 127.0.0.1 that serves as authority, server and client at once.
type certificate struct{ cert, key string }

func newCertificate(t *testing.T) certificate {
	dir := t.TempDir()
	files := certificate{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	files.issue(t)
	return files
}

// issue replaces the files by a certificate that the last one does not vouch for.
func (c certificate) issue(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	natstest.Must(t, err)
	template := &x509.Certificate{
		IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter:    time.Now().Add(time.Hour),
	}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	natstest.Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	natstest.Must(t, err)
	natstest.Must(t, os.WriteFile(c.cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	natstest.Must(t, os.WriteFile(c.key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

// serverBlock is a server's tls block. With mutual, it demands the same certificate of its clients.
func (c certificate) serverBlock(mutual bool) string {
	return fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %[1]q, verify: %[3]t, timeout: 20 }", c.cert, c.key, mutual)
}

// client lets a site's own connection in. It reads the files at each connection.
func (c certificate) client() natstest.Option {
	return natstest.Client(nats.RootCAs(c.cert), nats.ClientCert(c.cert, c.key))
}
