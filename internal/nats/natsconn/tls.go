package natsconn

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// TLSConfig reads the files now, so call it for each attempt to connect. With
// nil files it trusts the system's authorities and shows no certificate.
func TLSConfig(files *config.TLS, insecure bool) (*tls.Config, error) {
	settings := baseTLS(insecure)
	if files == nil {
		return settings, nil
	}
	if files.CA != "" {
		roots, err := readAuthorities(files.CA)
		if err != nil {
			return nil, err
		}
		settings.RootCAs = roots
	}
	if files.Cert != "" || files.Key != "" {
		cert, err := readCertificate(*files)
		if err != nil {
			return nil, err
		}
		settings.Certificates = []tls.Certificate{cert}
	}
	return settings, nil
}

func baseTLS(insecure bool) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: insecure}
}

// secure turns TLS on if anything asks for it. nats.go reads the files at each handshake.
func secure(opts *nats.Options, block *config.TLS, list natsurl.List, required bool) {
	var files config.TLS
	if block != nil {
		files = *block
	}
	for _, server := range list.Servers {
		required = required || server.Scheme == "tls" || server.Scheme == "wss"
	}
	if !required && !list.Insecure && !list.HandshakeFirst && files == (config.TLS{}) {
		return
	}
	opts.Secure = true
	opts.TLSHandshakeFirst = list.HandshakeFirst
	opts.TLSConfig = baseTLS(list.Insecure)
	if files.CA != "" {
		opts.RootCAsCB = func() (*x509.CertPool, error) { return readAuthorities(files.CA) }
	}
	if files.Cert != "" || files.Key != "" {
		opts.TLSCertCB = func() (tls.Certificate, error) { return readCertificate(files) }
	}
}

func readAuthorities(file string) (*x509.CertPool, error) {
	text, err := readText(file)
	if err != nil {
		return nil, fmt.Errorf("tls.ca: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("tls.ca: %s holds no PEM certificate", file)
	}
	return roots, nil
}

func readCertificate(files config.TLS) (tls.Certificate, error) {
	certText, err := readText(files.Cert)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("tls.cert: %w", err)
	}
	keyText, err := readText(files.Key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("tls.key: %w", err)
	}
	cert, err := tls.X509KeyPair(certText, keyText)
	if err != nil {
		return cert, fmt.Errorf("tls.cert %s with tls.key %s: %w", files.Cert, files.Key, err)
	}
	return cert, nil
}

// currentTLS is what nats.go would make of its options at a handshake.
func currentTLS(opts nats.Options) (settings *tls.Config, err error) {
	settings = opts.TLSConfig.Clone()
	if opts.RootCAsCB != nil {
		if settings.RootCAs, err = opts.RootCAsCB(); err != nil {
			return nil, err
		}
	}
	if opts.TLSCertCB != nil {
		cert, err := opts.TLSCertCB()
		if err != nil {
			return nil, err
		}
		settings.Certificates = []tls.Certificate{cert}
	}
	return settings, nil
}
