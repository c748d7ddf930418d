package changes

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/internal/flow/httpapi"
)

const defaultName = "_default"

// keyspace is a source_url, taken apart.
type keyspace struct {
	dialect
	address httpapi.Address
	// root is the server's URL, with any path that a proxy adds and no slash at its end.
	root string
	// path is the last part of the URL, as the server knows it.
	path                        string
	database, scope, collection string
}

func parseKeyspace(raw string) (keyspace, error) {
	at, err := httpapi.ParseAddress(raw)
	if err != nil {
		return keyspace{}, err
	}
	d, known := dialects()[at.Scheme]
	u := &at.URL
	switch {
	case !known:
		return keyspace{}, errors.New("must begin with couchdb, syncgateway, appservices or edgeserver")
	case u.RawQuery != "":
		return keyspace{}, errors.New("takes no option but insecure; the feed's options are keys of the flow")
	case d.tlsOnly && u.Scheme != "https" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback():
		return keyspace{}, fmt.Errorf("would send the login in the clear, and %s speaks only TLS: use %s+https", d.name, at.Scheme)
	}
	// CouchDB has no usual port for TLS of its own, since that is mostly a proxy's job.
	if u.Port() == "" && (d.couchbase || u.Scheme != "https") {
		u.Host = net.JoinHostPort(u.Hostname(), d.port)
	}

	whole := strings.TrimRight(u.EscapedPath(), "/")
	prefix := whole[:max(strings.LastIndexByte(whole, '/'), 0)]
	path, err := url.PathUnescape(strings.TrimPrefix(whole[len(prefix):], "/"))
	if err != nil || path == "" || path == "_changes" {
		return keyspace{}, errors.New("must end in the name of a database")
	}
	k := keyspace{
		dialect: d, address: at, root: u.Scheme + "://" + u.Host + prefix,
		path: path, database: path, scope: defaultName, collection: defaultName,
	}

	switch names := strings.Split(path, "."); {
	case len(names) == 1:
	case !d.couchbase:
		return keyspace{}, errors.New("names a scope or collection, which CouchDB does not have: give only the database, or use syncgateway://")
	case len(names) > 3 || slices.Contains(names, ""):
		return keyspace{}, errors.New("must end in database or database.scope.collection")
	case len(names) == 3:
		k.database, k.scope, k.collection = names[0], names[1], names[2]
	default:
		k.database, k.collection = names[0], names[1]
	}
	return k, nil
}

func (k keyspace) url() string         { return k.root + "/" + escape(k.path) }
func (k keyspace) databaseURL() string { return k.root + "/" + escape(k.database) }

func (k keyspace) sessions() httpapi.Sessions {
	if k.couchbase {
		return httpapi.Sessions{Cookie: "SyncGatewaySession", LoginURL: k.databaseURL() + "/_session"}
	}
	return httpapi.Sessions{Cookie: "AuthSession", LoginURL: k.root + "/_session"}
}

// escape makes one segment of a path. CouchDB reads a plus there as a space, and a proxy may resolve dots.
func escape(name string) string {
	if name == "." || name == ".." {
		return strings.Repeat("%2E", len(name))
	}
	return strings.ReplaceAll(url.PathEscape(name), "+", "%2B")
}
