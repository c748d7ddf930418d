package monitor

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
)

// trust decides who may see names and errors.
type trust struct {
	// localOnly is set without a monitor_host, when the listener is on every interface for the sake of /metrics.
	localOnly bool
	// private is set unless the operator has opened the pages to a network.
	private bool
	machine string
}

func newTrust(monitorHost string) trust {
	machine, _ := os.Hostname() // without it, localhost and addresses still work
	ip, err := netip.ParseAddr(monitorHost)
	return trust{
		localOnly: monitorHost == "",
		private:   monitorHost == "" || isLocalhost(monitorHost) || err == nil && ip.IsLoopback(),
		machine:   machine,
	}
}

// check says why the request may not see them, or returns nil.
func (t trust) check(r *http.Request) error {
	if t.localOnly {
		peer, err := netip.ParseAddrPort(r.RemoteAddr)
		proxied := r.Header.Get("Forwarded") != "" || r.Header.Get("X-Forwarded-For") != ""
		if err != nil || !peer.Addr().IsLoopback() || proxied {
			return errors.New("this page answers only on loopback unless monitor_host is set")
		}
	}
	// A web page can point a name of its own at loopback, and have a browser on this machine read for it.
	name := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(name); t.private && err != nil && name != "" && !isLocalhost(name) && !strings.EqualFold(name, t.machine) {
		return errors.New("on loopback this page answers only when the Host header is localhost, this machine's name or an address")
	}
	return nil
}

func isLocalhost(name string) bool {
	return strings.HasSuffix("."+strings.ToLower(strings.TrimSuffix(name, ".")), ".localhost")
}

func (t trust) only(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := t.check(r); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		serve(w, r)
	}
}

// control requires a POST with the token as a bearer token. No browser adds one
// by itself, so another site cannot have one send the request.
func (m *Monitor) control(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := m.access.Load().token
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		switch {
		case token == "":
			http.NotFound(w, r)
		case r.Method != http.MethodPost:
			w.Header().Set("Allow", http.MethodPost)
			http.Error(w, "use POST", http.StatusMethodNotAllowed)
		case !strings.EqualFold(scheme, "Bearer") || !sameSecret(given, token):
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the control_token as Authorization: Bearer TOKEN", http.StatusUnauthorized)
		default:
			m.opts.Logger.Info("control request", "path", r.URL.Path, "from", r.RemoteAddr)
			serve(w, r)
		}
	}
}

// sameSecret takes a time that shows neither the secret's bytes nor its length.
// HTTP drops the space around a header's value, so it does not count.
func sameSecret(given, secret string) bool {
	a, b := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(strings.TrimSpace(secret)))
	return given != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
