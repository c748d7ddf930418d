// Package natsurl reads a comma-separated list of NATS URLs and their options.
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
}

// Schemes lists the URL schemes that mean NATS.
func Schemes() []string { return []string{"nats", "tls", "ws", "wss"} }

// Options lists the names that may stand in a URL's query.
func Options() []string {
	return []string{"credentials", "jwt", "nkey", "tls_handshake_first", "insecure", "connect_timeout", "compress", "domain", "api_prefix"}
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

// Parse reads a list. An error reads on from the name of the setting.
func Parse(urls string) (List, error) {
	if len(urls) > maxLength {
		return List{}, fmt.Errorf("is longer than %d KiB", maxLength>>10)
	}
	var list List
	options := map[string]string{}
	entries := strings.Split(urls, ",")
	if len(entries) > maxServers {
		return List{}, fmt.Errorf("lists more than %d servers", maxServers)
	}
	if commaInSecret(entries) {
		return List{}, errMalformed
	}
	for _, entry := range entries {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		if !leadingScheme.MatchString(entry) {
			entry = "nats://" + entry
		}
		server, err := parseServer(entry, options)
		if err != nil {
			return List{}, err
		}
		if len(list.Servers) > 0 && websocket(server) != websocket(list.Servers[0]) {
			return List{}, errors.New("mixes WebSocket URLs with others")
		}
		list.Servers = append(list.Servers, server)
	}
	if len(list.Servers) == 0 {
		return List{}, errors.New("names no server")
	}
	return list, list.setOptions(options)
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
	server, err := url.Parse(entry)
	if err != nil || server.Hostname() == "" || strings.Contains(entry, "#") || misplacedAt(entry) {
		return nil, errMalformed
	}
	if !slices.Contains(Schemes(), server.Scheme) {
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

	query, err := url.ParseQuery(server.RawQuery)
	if err != nil {
		return nil, errors.New("has options that are not of the form ?name=value&name=value")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		option := strings.ToLower(name)
		if !slices.Contains(Options(), option) {
			return nil, &UnknownOptionError{Name: name}
		}
		for _, value := range query[name] {
			if earlier, ok := options[option]; ok && earlier != value {
				return nil, fmt.Errorf("gives %s two values; options hold for every server in the list", option)
			}
			options[option] = value
		}
	}
	server.RawQuery, server.ForceQuery = "", false
	return server, nil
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

func parseFile(value string) (string, error) {
	// A pasted JWT or seed would reach the log as the name of a missing file.
	pasted := !strings.Contains(value, "/") &&
		(strings.HasPrefix(value, "eyJ") && strings.Count(value, ".") == 2 || strings.HasPrefix(value, "SU") && len(value) == 58)
	if value == "" || pasted {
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

// parseAPIPrefix also takes the prefix as an import spells it, with ".>" after it.
func parseAPIPrefix(value string) (string, error) {
	prefix := strings.TrimSuffix(strings.TrimSuffix(value, ".>"), ".")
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
