package config

import (
	"cmp"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// ends checks how the two ends are reached.
func (f flowCheck) ends() {
	f.TLS.validate(within(f.mistake, "tls"))
	f.Choria.validate(within(f.mistake, "choria"))
	if f.Choria != nil && f.SourceSettings != nil && f.TargetSettings != nil {
		f.mistake("choria", "is a setting for NATS, and neither end is NATS")
	}
	f.end(sourceSide, f.Source(), f.SourceSettings, &f.SourceTLS, &f.SourceChoria)
	f.end(targetSide, f.Target(), f.TargetSettings, &f.TargetTLS, &f.TargetChoria)
	if f.SourceSettings != nil && f.Discovers() {
		f.mistake("stream", "can have a * only when the source is NATS")
	}
}

// end checks one end, and gives it its TLS and Choria blocks. The site's are for
// NATS alone: its authority would not know a public HTTPS server, nor would a
// database that speaks no TLS accept it. Another connector checks its own URL.
func (f flowCheck) end(end side, at Endpoint, settings Settings, tls **TLS, choria **Choria) {
	tlsMistake := within(f.mistake, string(end)+"_tls")
	if settings == nil {
		inherit(tls, cmp.Or(f.TLS, f.site.TLS), tlsMistake)
		inherit(choria, cmp.Or(f.Choria, f.site.Choria), within(f.mistake, string(end)+"_choria"))
		validateNATSEnd(within(f.mistake, end.urlKey()), at)
		return
	}
	inherit(tls, f.TLS, tlsMistake)
	if at.Server != nil {
		f.mistake(end.urlKey(), "the %s has both an embedded NATS server and another connector's settings", end)
	}
	for _, key := range f.given(end.jetStreamKeys()...) {
		f.mistake(key, "is a setting for a JetStream %s, and this flow's %s is not NATS", end, end)
	}
}

// jetStreamKeys are those of no use where this end is not NATS.
func (s side) jetStreamKeys() []string {
	if s == sourceSide {
		return []string{"filter_subject", "partitions", "exclude", "ephemeral", "start_sequence", "start_delta", "start_time", "advisory", "source_choria"}
	}
	return []string{
		"target_stream", "no_target_create", "target_replicas", "target_max_age", "target_max_bytes", "target_retention",
		"rollup_all", "keep_msg_id", "target_choria",
	}
}

// validateNATSEnd requires a URL, an embedded server, or both.
func validateNATSEnd(mistake Report, e Endpoint) {
	if e.URL != "" {
		validateNATSURL(mistake, e.URL)
	} else if e.Server == nil {
		mistake("", "is required")
	}
	switch server := reflect.ValueOf(e.Server); {
	case e.Server == nil:
	case !server.Comparable():
		mistake("", "has an embedded server of type %T, which == cannot compare; pass a pointer", e.Server)
	case server.Kind() == reflect.Pointer && server.IsNil():
		mistake("", "has an embedded server that is a nil %T", e.Server)
	}
}

// selfFeeding catches a stream copied onto itself. Whether different addresses
// or logins lead to the same stream can only be seen once connected.
func (f flowCheck) selfFeeding() {
	if f.SourceSettings != nil || f.TargetSettings != nil || f.Stream == "" || f.unread("target_stream") {
		return
	}
	if (f.Discovers() || f.TargetStream == f.Stream) && sameAccount(f.Source(), f.Target()) {
		f.mistake("target_url", "leads to the source stream itself, so the flow would feed its own source; name another server or target_stream")
	}
}

// sameAccount reports whether two endpoints reach one server with one login.
func sameAccount(a, b Endpoint) bool {
	if a.Server != nil || b.Server != nil {
		return reflect.ValueOf(a.Server).Comparable() && a.Server == b.Server && a.URL == b.URL
	}
	from, fromErr := natsurl.Parse(a.URL)
	to, toErr := natsurl.Parse(b.URL)
	if fromErr != nil || toErr != nil || !from.SameLogin(to) || from.APIPrefix != to.APIPrefix ||
		!reflect.DeepEqual(a.TLS, b.TLS) || !reflect.DeepEqual(a.Choria, b.Choria) {
		return false
	}
	return slices.ContainsFunc(from.Servers, func(x *url.URL) bool {
		return slices.ContainsFunc(to.Servers, func(y *url.URL) bool {
			return x.User.String() == y.User.String() && canonicalHost(x) == canonicalHost(y) && strings.Trim(x.Path, "/") == strings.Trim(y.Path, "/")
		})
	})
}

func canonicalHost(u *url.URL) string {
	if u.Hostname() == "localhost" {
		return net.JoinHostPort("127.0.0.1", u.Port())
	}
	return u.Host
}
