package couchbase

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/streamreplicator/sr/connector"
)

const (
	plainScheme  = "couchbase"
	secureScheme = "couchbases"
	dialTimeout  = 5 * time.Second
)

// address is a source_url, taken apart.
type address struct {
	secure bool
	// hosts have a port only if the URL gives one.
	hosts  []url.URL
	bucket string
	login  Auth
}

// parseAddress never quotes the URL in an error, since it may hold a password.
func parseAddress(raw string) (address, error) {
	errForm := errors.New("must be couchbase://host/bucket, with any further hosts after commas; percent-encode any / ? # @ or % in a password")
	scheme, rest, _ := strings.Cut(raw, "://")
	authority, bucket, _ := strings.Cut(rest, "/")
	at := address{secure: strings.EqualFold(scheme, secureScheme), bucket: strings.TrimSuffix(bucket, "/")}
	if !at.secure && !strings.EqualFold(scheme, plainScheme) || !bucketName.MatchString(at.bucket) {
		return address{}, errForm
	}
	hostsStart := strings.LastIndexByte(authority, '@') + 1
	for host := range strings.SplitSeq(authority[hostsStart:], ",") {
		parsed, err := url.Parse("//" + authority[:hostsStart] + host)
		if err != nil || parsed.Hostname() == "" || parsed.Host != host {
			return address{}, errForm
		}
		switch port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "1"), 10, 16); {
		case err != nil || port == 0:
			return address{}, errors.New("has a port that is not from 1 to 65535")
		case port == 8091 || port == 18091:
			return address{}, errors.New("has the port of the web console; leave the port out, or use that of the data service (11210, or 11207 with TLS)")
		}
		at.login.Username = parsed.User.Username()
		at.login.Password, _ = parsed.User.Password()
		at.hosts = append(at.hosts, url.URL{Host: host})
	}
	return at, nil
}

// seeds returns hosts with ports. As in Couchbase's own clients, a lone name without a port may have SRV records.
func (a address) seeds(ctx context.Context) (seeds []string) {
	service, port := plainScheme, "11210"
	if a.secure {
		service, port = secureScheme, "11207"
	}
	if first := a.hosts[0]; len(a.hosts) == 1 && first.Port() == "" && net.ParseIP(first.Hostname()) == nil {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		_, records, _ := net.DefaultResolver.LookupSRV(ctx, service, "tcp", first.Hostname()) // most hosts have none
		for _, record := range records {
			seeds = append(seeds, net.JoinHostPort(strings.TrimSuffix(record.Target, "."), strconv.Itoa(int(record.Port))))
		}
	}
	if len(seeds) > 0 {
		return seeds
	}
	for _, host := range a.hosts {
		seeds = append(seeds, net.JoinHostPort(host.Hostname(), cmp.Or(host.Port(), port)))
	}
	return seeds
}

// findNode returns the first seed that takes a connection. Couchbase's client would try in silence until its deadline.
func (a address) findNode(ctx context.Context, secure *tls.Config) (string, error) {
	dial := new(net.Dialer).DialContext
	if a.secure {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	var failures []error
	for _, seed := range a.seeds(ctx) {
		dialing, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := dial(dialing, "tcp", seed)
		cancel()
		if err == nil {
			_ = conn.Close() // it was opened only to see it accepted
			return seed, nil
		}
		failures = append(failures, err)
	}
	return "", fmt.Errorf("%w: %w", connector.ErrUnreachable, errors.Join(failures...))
}
