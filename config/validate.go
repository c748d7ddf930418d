package config

import (
	"cmp"
	"errors"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/streamreplicator/sr/internal/nats/natsurl"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	defaultMaxBuffer      = 96 << 20
	leastMaxBuffer        = 4 << 10
	defaultElectionBucket = "CHORIA_LEADER_ELECTION"
	leastLease            = 100 * time.Millisecond
	// maxName is the server's limit on the name of a stream or consumer, and the usual one on a file's.
	maxName = 255
)

var (
	bucketName  = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	electionKey = regexp.MustCompile(`^[-/_=A-Za-z0-9]+(\.[-/_=A-Za-z0-9]+)*$`)
	hostName    = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)
	headerName  = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
)

// Validate fills in defaults, expands partitions into flows, and returns an
// [*Error] that lists every mistake. [Parse] calls it; calling it again changes nothing.
func (c *Config) Validate() error {
	found := newLedger("")
	c.validate(found)
	return found.err()
}

func (c *Config) validate(found *ledger) {
	mistake := found.under("")
	switch {
	case c.Name == "":
		mistake("name", "is required: it names this site in headers, metrics and advisories")
	case !isWord(c.Name):
		mistake("name", "must have no spaces and at most %d bytes, since it is a field of the Choria-SR-Source header", maxName)
	}
	if len(c.Streams) == 0 && c.Heartbeats == nil && !found.anyUnread("", "heartbeats") {
		mistake("streams", "needs at least one flow, unless there are heartbeats")
	}
	c.MaxBuffer = cmp.Or(c.MaxBuffer, defaultMaxBuffer)
	if c.MaxBuffer < leastMaxBuffer {
		mistake("max_buffer", "must be at least %dKiB; a size with no unit is in bytes", leastMaxBuffer>>10)
	}
	c.validateMonitoring(mistake)
	c.TLS.validate(within(mistake, "tls"))
	c.Choria.validate(within(mistake, "choria"))
	c.Election.validate(within(mistake, "election"))
	if c.Heartbeats != nil {
		c.validateHeartbeats(within(mistake, "heartbeats"))
	}
	c.validateFlows(found)
}

// isWord reports whether text can be one of several fields that spaces separate.
func isWord(text string) bool {
	return len(text) <= maxName && !strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}

func (c *Config) validateMonitoring(mistake Report) {
	if c.MonitorPort < 0 || c.MonitorPort > 65535 {
		mistake("monitor_port", "must be from 1 to 65535, or 0 for none")
	}
	if address := strings.Trim(c.MonitorHost, "[]"); net.ParseIP(address) != nil {
		c.MonitorHost = address
	} else if c.MonitorHost != "" && !hostName.MatchString(c.MonitorHost) {
		mistake("monitor_host", "must be an address or a host's name, with no port")
	}
	if strings.ContainsFunc(c.ControlToken, unicode.IsControl) {
		mistake("control_token", "holds a line break or other control character, which no request can carry")
	}
	c.LogLevel = cmp.Or(strings.ToLower(c.LogLevel), "info")
	if c.LogLevel == "warning" {
		c.LogLevel = "warn"
	}
	oneOf(within(mistake, "loglevel"), c.LogLevel, "debug", "info", "warn", "error")
}

func oneOf(mistake Report, value string, allowed ...string) {
	if slices.Contains(allowed, value) {
		return
	}
	hint := ""
	if meant, slip := nearest(value, allowed); slip {
		hint = "; did you mean " + meant + "?"
	}
	mistake("", "must be one of %s%s", strings.Join(allowed, ", "), hint)
}

func (t *TLS) validate(mistake Report) {
	if t == nil {
		return
	}
	if (t.Cert == "") != (t.Key == "") {
		missing := "key"
		if t.Cert == "" {
			missing = "cert"
		}
		mistake(missing, "is required: cert and key go together")
	}
	namesFile(mistake, "ca", t.CA)
	namesFile(mistake, "cert", t.Cert)
	namesFile(mistake, "key", t.Key)
}

// pastedSecret matches PEM, a JWT, or a seed in hex.
var pastedSecret = regexp.MustCompile(`-----BEGIN|^eyJ[\w-]+\.[\w-]+\.[\w-]+\s*$|^[0-9a-fA-F]{64}\s*$`)

// namesFile refuses a pasted secret, which would reach the log as the name of a missing file.
func namesFile(mistake Report, key, value string) {
	if pastedSecret.MatchString(value) {
		mistake(key, "must name a file, not hold its content")
	}
}

func (c *Choria) validate(mistake Report) {
	if c == nil || *c == (Choria{}) {
		return
	}
	if c.SeedFile == "" {
		mistake("seed_file", "is required")
	}
	if c.JWTFile == "" {
		mistake("jwt_file", "is required")
	}
	namesFile(mistake, "seed_file", c.SeedFile)
	namesFile(mistake, "jwt_file", c.JWTFile)
	if c.Collective != "" && !subjects.Literal(c.Collective) {
		mistake("collective", "must be usable in a subject: no spaces or wildcards")
	}
}

func (e *Election) validate(mistake Report) {
	e.Bucket = cmp.Or(e.Bucket, defaultElectionBucket)
	if !bucketName.MatchString(e.Bucket) || len("KV_"+e.Bucket) > maxName {
		mistake("bucket", "may hold only letters, digits, _ and -")
	}
	if e.URL != "" || e.Server != nil {
		validateNATSEnd(within(mistake, "url"), Endpoint{URL: e.URL, Server: e.Server})
	}
	if e.Lease != 0 && e.Lease < leastLease {
		mistake("lease", "must be at least %v", leastLease)
	}
}

// ElectionEndpoint says where the leader of a validated flow is elected: at
// election.url, or else the source if it is NATS, or else the target.
func (c *Config) ElectionEndpoint(f *Flow) Endpoint {
	if c.Election.URL != "" || c.Election.Server != nil {
		return Endpoint{URL: c.Election.URL, TLS: c.TLS, Choria: c.Choria, Server: c.Election.Server}
	}
	if f.SourceSettings == nil {
		return f.Source()
	}
	return f.Target()
}

// electsHeartbeatsAt reports whether the heartbeats hold an election at a flow's place for one.
func (c *Config) electsHeartbeatsAt(e Endpoint) bool {
	h := c.Heartbeats
	return h != nil && h.LeaderElection && (c.Election.URL != "" || c.Election.Server != nil || h.URL == e.URL)
}

func validateNATSURL(mistake Report, url string) {
	var unknown *natsurl.UnknownOptionError
	if _, err := natsurl.Parse(url); errors.As(err, &unknown) {
		mistake("", "has the unknown option %s; %s", showKey(unknown.Name), suggest(unknown.Name, natsurl.Options()))
	} else if err != nil {
		mistake("", "%v", err)
	}
}

func validatePublishSubject(mistake Report, subject string) {
	if !subjects.Literal(subject) {
		mistake("", "is not a subject to publish to: it must have no wildcard, space or empty token")
	}
}

// inherit validates a block that is set, and replaces one that is not with the more general.
func inherit[T interface {
	*TLS | *Choria
	validate(Report)
}](block *T, general T, mistake Report) {
	if *block == nil {
		*block = general
	} else if *block != general {
		(*block).validate(mistake)
	}
}
