// Package natsurl reads a comma-separated list of NATS URLs and their options,
// or the context of the nats CLI that stands for one.
// No error of this package holds any part of a password or token.
package natsurl

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// maxServers is several times the largest clusters.
	maxServers = 256
	maxLength  = 64 << 10
	// maxInboxPrefix leaves most of a server's control line, 4 KiB by default, to a message's subject.
	maxInboxPrefix = 255
)

// List is the servers of one end, with the options that hold for all of them.
type List struct {
	// Servers each have a scheme and a port, and no query.
	Servers []*url.URL

	// Credentials, JWT and NKey name files.
	Credentials, JWT, NKey string
	HandshakeFirst         bool
	Insecure               bool
	Compress               bool
	// ConnectTimeout is 0 unless it was given.
	ConnectTimeout time.Duration
	// APIPrefix stands for "$JS.API." in another domain or account, and ends
	// with a dot. It is "" for the servers' own JetStream.
	APIPrefix string
	// InboxPrefix stands for "_INBOX", unless it is "".
	InboxPrefix string

	// Context is nil unless the list came from one. Its login and its TLS files are not in the fields above.
	Context *Context
}

// Schemes lists the URL schemes that mean NATS.
func Schemes() []string { return append(serverSchemes(), contextScheme) }

func serverSchemes() []string { return []string{"nats", "tls", "ws", "wss"} }

// Options lists the names that may stand in a URL's query.
func Options() []string {
	return []string{
		"credentials", "jwt", "nkey", "tls_handshake_first", "insecure", "connect_timeout", "compress", "domain", "api_prefix", "inbox_prefix",
	}
}

// Scheme returns the first URL's scheme in lower case: "nats" if it has none.
func Scheme(urls string) string {
	if scheme := leadingScheme.FindStringSubmatch(strings.TrimSpace(urls)); scheme != nil {
		return strings.ToLower(scheme[1])
	}
	return "nats"
}

var errMalformed = errors.New("is not a URL of the form nats://user:password@host:port, or a list of them; " +
	"in a password, write / ? # , % and a space as %2F %3F %23 %2C %25 and %20")

// Parse reads a list, or the file of the context that it names. An error reads on from the name of the setting.
func Parse(urls string) (List, error) {
	if len(urls) > maxLength {
		return List{}, fmt.Errorf("is longer than %d KiB", maxLength>>10)
	}
	if Scheme(urls) == contextScheme {
		return parseContext(strings.TrimSpace(urls))
	}
	options := map[string]string{}
	servers, err := parseServers(urls, options)
	if err != nil {
		return List{}, err
	}
	list := List{Servers: servers}
	return list, list.setOptions(options)
}

// parseServers reads a list, and moves its queries into options.
func parseServers(urls string, options map[string]string) ([]*url.URL, error) {
	if strings.Count(urls, ",") >= maxServers {
		return nil, fmt.Errorf("lists more than %d servers", maxServers)
	}
	entries := strings.Split(urls, ",")
	if commaInSecret(entries) {
		return nil, errMalformed
	}
	var servers []*url.URL
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		if !leadingScheme.MatchString(entry) {
			entry = "nats://" + entry
		}
		server, err := parseServer(entry, options)
		if err != nil {
			return nil, err
		}
		if len(servers) > 0 && websocket(server) != websocket(servers[0]) {
			return nil, errors.New("mixes WebSocket URLs with others")
		}
		servers = append(servers, server)
	}
	if len(servers) == 0 {
		return nil, errors.New("names no server")
	}
	return servers, nil
}

// commaInSecret spots "nats://to,ken@host", which is not a server named "to". In
// a list, a URL with a login needs its scheme.
func commaInSecret(entries []string) bool {
	return slices.ContainsFunc(entries[1:], func(entry string) bool {
		return strings.Contains(entry, "@") && !leadingScheme.MatchString(strings.TrimSpace(entry))
	})
}

// parseServer reads one URL, and moves its query into options.
func parseServer(entry string, options map[string]string) (*url.URL, error) {
	if Scheme(entry) == contextScheme {
		return nil, errContextInList
	}
	server, err := url.Parse(entry)
	if err != nil || server.Hostname() == "" || strings.Contains(entry, "#") || misplacedAt(entry) {
		return nil, errMalformed
	}
	if !slices.Contains(serverSchemes(), server.Scheme) {
		return nil, fmt.Errorf("has the scheme %s://, and NATS takes %s", server.Scheme, strings.Join(Schemes(), ", "))
	}
	port := server.Port()
	if port == "" {
		port = defaultPort(server.Scheme)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, errors.New("has a port outside 1 to 65535")
	}
	server.Host = net.JoinHostPort(strings.ToLower(server.Hostname()), port)

	if err := parseQuery(server.RawQuery, options); err != nil {
		return nil, err
	}
	server.RawQuery, server.ForceQuery = "", false
	return server, nil
}

// parseQuery adds to options.
func parseQuery(raw string, options map[string]string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return errors.New("has options that are not of the form ?name=value&name=value")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		option := strings.ToLower(name)
		if !slices.Contains(Options(), option) {
			return &UnknownOptionError{Name: name}
		}
		for _, value := range query[name] {
			if earlier, ok := options[option]; ok && earlier != value {
				return fmt.Errorf("gives %s two values; options hold for every server in the list", option)
			}
			options[option] = value
		}
	}
	return nil
}

// UnknownOptionError is an option that is not one of [Options].
type UnknownOptionError struct{ Name string }

func (e *UnknownOptionError) Error() string { return fmt.Sprintf("has the unknown option %q", e.Name) }

func defaultPort(scheme string) string {
	switch scheme {
	case "ws":
		return "80"
	case "wss":
		return "443"
	}
	return "4222"
}

func websocket(server *url.URL) bool { return server.Scheme == "ws" || server.Scheme == "wss" }

func (l *List) setOptions(options map[string]string) error {
	for _, name := range Options() {
		value, given := options[name]
		if !given {
			continue
		}
		var err error
		switch name {
		case "credentials":
			l.Credentials, err = parseFile(value)
		case "jwt":
			l.JWT, err = parseFile(value)
		case "nkey":
			l.NKey, err = parseFile(value)
		case "tls_handshake_first":
			l.HandshakeFirst, err = parseSwitch(value)
		case "insecure":
			l.Insecure, err = parseSwitch(value)
		case "compress":
			l.Compress, err = parseSwitch(value)
		case "connect_timeout":
			l.ConnectTimeout, err = parseTimeout(value)
		case "domain":
			l.APIPrefix, err = parseDomain(value)
		case "api_prefix":
			l.APIPrefix, err = parseAPIPrefix(value)
		case "inbox_prefix":
			l.InboxPrefix, err = parseInboxPrefix(value)
		}
		if err != nil {
			return fmt.Errorf("has the option %s, which %w", name, err)
		}
	}
	switch {
	case l.JWT != "" && l.NKey == "":
		return errors.New("has the option jwt without nkey, the file of its seed")
	case l.Credentials != "" && l.NKey != "":
		return errors.New("has both credentials and nkey; keep one")
	case options["domain"] != "" && options["api_prefix"] != "":
		return errors.New("has both domain and api_prefix; keep one")
	case l.Compress && !websocket(l.Servers[0]):
		return errors.New("has the option compress, which needs ws:// or wss://")
	}
	return nil
}

// IsKey reports whether text is a user's JWT or seed, and not the name of a file.
func IsKey(text string) bool {
	return !strings.Contains(text, "/") &&
		(strings.HasPrefix(text, "eyJ") && strings.Count(text, ".") == 2 || strings.HasPrefix(text, "SU") && len(text) == 58)
}

func parseFile(value string) (string, error) {
	// A pasted JWT or seed would reach the log as the name of a missing file.
	if value == "" || IsKey(value) {
		return "", errors.New("must name a file")
	}
	return value, nil
}

func parseDomain(value string) (string, error) {
	if !subjects.Literal(value) || strings.Contains(value, ".") {
		return "", errors.New("must be the name of a JetStream domain, with no dot, wildcard or space")
	}
	return "$JS." + value + ".API.", nil
}

// barePrefix lets a prefix be given as an import or a permission spells it, with ".>" after it.
func barePrefix(value string) string {
	return strings.TrimSuffix(strings.TrimSuffix(value, ".>"), ".")
}

func parseInboxPrefix(value string) (string, error) {
	prefix := barePrefix(value)
	if !subjects.Literal(prefix) || len(prefix) > maxInboxPrefix {
		return "", fmt.Errorf("must be a subject such as _INBOX_sr, with no wildcard or space and at most %d bytes", maxInboxPrefix)
	}
	return prefix, nil
}

func parseAPIPrefix(value string) (string, error) {
	prefix := barePrefix(value)
	switch {
	case !subjects.Literal(prefix):
		return "", errors.New("must be the subject under which the account imports $JS.API, such as JS.orders.API")
	case prefix == "$JS.API":
		return "", nil
	}
	return prefix + ".", nil
}

// parseSwitch takes an option with no value as on.
func parseSwitch(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "", "true", "t", "1", "yes", "on":
		return true, nil
	case "false", "f", "0", "no", "off":
		return false, nil
	}
	return false, errors.New("must be true or false")
}

// parseTimeout takes a bare number as seconds.
func parseTimeout(value string) (time.Duration, error) {
	if strings.Trim(value, "0123456789.") == "" {
		value += "s"
	}
	timeout, err := time.ParseDuration(value)
	if err != nil || timeout <= 0 {
		return 0, errors.New("must be a duration such as 10s")
	}
	return timeout, nil
}
