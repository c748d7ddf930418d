package webhook

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

const (
	defaultConcurrency = 20
	defaultTimeout     = 30 * time.Second
)

// Retry and Auth are the blocks retry and target_auth.
type (
	Retry = lanes.Retry
	Auth  = httpapi.Auth
)

// Settings are a flow's keys for an HTTP target.
type Settings struct {
	lanes.Settings `yaml:",inline"`

	// Method is PUT or POST.
	Method string `yaml:"method"`
	// Format is json, xml, form, msgpack, cbor, bson or yaml.
	Format string `yaml:"format"`
	// Headers and Params are added to every request.
	Headers map[string]string `yaml:"headers"`
	Params  map[string]string `yaml:"params"`
	// Trust404 believes a 404 or a 410 without proof that the endpoint is there.
	Trust404 bool `yaml:"trust_404"`
	// Timeout bounds one request.
	Timeout time.Duration `yaml:"timeout"`
	Auth    *Auth         `yaml:"target_auth"`
}

// Connector describes the schemes http and https to the configuration loader.
func Connector() config.Connector {
	return config.Connector{
		Schemes: []string{"http", "https"},
		Target:  func() config.Settings { return new(Settings) },
	}
}

// Validate implements [config.Settings].
func (s *Settings) Validate(flow *config.Flow, mistake config.Report) {
	s.Check(flow, defaultConcurrency, mistake)
	s.Method = strings.ToUpper(cmp.Or(s.Method, http.MethodPut))
	if s.Method != http.MethodPut && s.Method != http.MethodPost {
		mistake("method", "must be PUT or POST")
	}
	s.Format = strings.ToLower(cmp.Or(s.Format, "json"))
	if _, known := formatNamed(s.Format); !known {
		mistake("format", "must be json, xml, form, msgpack, cbor, bson or yaml")
	}
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	if s.Timeout < 0 {
		mistake("timeout", "cannot be negative")
	}

	at, err := httpapi.ParseAddress(flow.TargetURL)
	if err != nil {
		mistake("target_url", "%v", err)
		return
	}
	if strings.Contains(flow.TargetURL, ",http://") || strings.Contains(flow.TargetURL, ",https://") {
		mistake("target_url", "must be one URL, not a list")
	}
	if flow.InsistsOn(flow.TargetTLS) && at.URL.Scheme != "https" {
		mistake("target_tls", "has no effect unless target_url begins with https://")
	}
	s.Auth.Validate("target_auth", at, httpapi.Sessions{}, mistake)
	s.validateHeaders(s.Auth != nil || at.User != nil, mistake)
}

func (s *Settings) validateHeaders(logsIn bool, mistake config.Report) {
	seen := map[string]bool{}
	for _, written := range slices.Sorted(maps.Keys(s.Headers)) {
		name := http.CanonicalHeaderKey(written)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			mistake("headers", "%q is not a header name", written)
		case !httpguts.ValidHeaderFieldValue(strings.TrimSpace(s.Headers[written])):
			mistake("headers", "the value of %s holds a line break or another character that a header cannot carry", written)
		case seen[name]:
			mistake("headers", "%s is given twice", written)
		case slices.Contains([]string{idempotencyHeader, subjectHeader, "Content-Length", "Transfer-Encoding"}, name):
			mistake("headers", "%s is set for each request, and cannot be configured", written)
		case name == "Authorization" && logsIn && s.Auth.Kind() != httpapi.Session:
			mistake("headers", "%s cannot be used with target_auth or a user in the URL", written)
		}
		seen[name] = true
	}
}
