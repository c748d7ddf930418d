package httpapi

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

func newClient(t *testing.T, rawURL string, opts Options) *Client {
	t.Helper()
	at, err := ParseAddress(rawURL)
	if err != nil {
		t.Fatal(err)
	}
	c, err := New(at, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// post returns the body of a 200, and any other reply as an error.
func post(t *testing.T, c *Client, body string) (string, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.URL().String(), strings.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := c.Do(req)
	if err != nil {
		return "", err
	}
	if resp.StatusCode != http.StatusOK {
		return "", c.Refusal(resp)
	}
	reply, err := ReadBody(resp, 100)
	return string(reply), err
}

func TestCredentialsAreSentAndNeverQuoted(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refuse" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Header.Get("Authorization")+r.Header.Get("Cookie"))
	})
	host := server.Listener.Addr().String()
	for name, c := range map[string]struct {
		user         string
		auth         *Auth
		want, secret string
	}{
		"URL":             {"u:p%40ss@", nil, "Basic dTpwQHNz", "dTpwQHNz"},
		"password beside": {"u@", &Auth{Password: "p@ss"}, "Basic dTpwQHNz", "dTpwQHNz"},
		"API key":         {"", &Auth{APIKey: "aWQ6azN5\n"}, "ApiKey aWQ6azN5", "aWQ6azN5"},
		"API key and id":  {"", &Auth{APIKey: "id:k3y"}, "ApiKey aWQ6azN5", "aWQ6azN5"},
		"bearer":          {"", &Auth{Token: "t0ken\n"}, "Bearer t0ken", "t0ken"},
		"given session":   {"", &Auth{Session: "s3ss", Cookie: "id"}, "id=s3ss", "s3ss"},
	} {
		got, err := post(t, newClient(t, "x://"+c.user+host, Options{Auth: c.auth}), "")
		if err != nil || got != c.want {
			t.Errorf("%s: sent %q, %v; want %q", name, got, err, c.want)
		}
		_, err = post(t, newClient(t, "x://"+c.user+host+"/refuse", Options{Auth: c.auth}), "")
		if !errors.Is(err, connector.ErrLogin) || strings.Contains(err.Error(), c.secret) {
			t.Errorf("%s: refusal is %v", name, err)
		}
	}
}

func TestAnExpiredSessionIsRenewedOnce(t *testing.T) {
	var logins, valid atomic.Int64
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/login" {
			var login struct{ Name, Password string }
			if json.NewDecoder(r.Body).Decode(&login) != nil || login.Password != "right" {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			valid.Store(logins.Add(1))
			http.SetCookie(w, &http.Cookie{Name: "id", Value: strconv.FormatInt(valid.Load(), 10)})
			return
		}
		if r.Header.Get("Cookie") != fmt.Sprint("id=", valid.Load()) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s", body)
	})
	c := newClient(t, server.URL, Options{Auth: &Auth{Username: "u", Password: "right", LoginURL: server.URL + "/login"}})
	for round := range int64(2) {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if got, err := post(t, c, "body"); got != "body" || err != nil {
					t.Errorf("got %q, %v", got, err)
				}
			})
		}
		wg.Wait()
		if logins.Load() != round+1 {
			t.Fatalf("%d logins after round %d", logins.Load(), round)
		}
		valid.Store(0)
	}

	c = newClient(t, server.URL, Options{Auth: &Auth{Username: "u", Password: "wrong", LoginURL: server.URL + "/login"}})
	if _, err := post(t, c, ""); !errors.Is(err, connector.ErrLogin) {
		t.Fatalf("a wrong password gave %v", err)
	}
}

func TestRedirectsAndLongRepliesAreErrors(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
			return
		}
		fmt.Fprint(w, strings.Repeat("x", 101))
	})
	for path, want := range map[string]string{"/moved": "redirects are not followed", "/": "limit of 100 bytes"} {
		if _, err := post(t, newClient(t, server.URL+path, Options{}), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestUnreachableNamesOnlyTheHost(t *testing.T) {
	server := serve(t, nil)
	server.Close()
	_, err := post(t, newClient(t, server.URL+"/hush?key=hush", Options{}), "")
	if !errors.Is(err, connector.ErrUnreachable) || strings.Contains(err.Error(), "hush") {
		t.Fatalf("got %v", err)
	}
}

func TestCertificatesAreReadForEachConnection(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	url := "x+https://" + server.Listener.Addr().String()

	if _, err := post(t, newClient(t, url, Options{}), ""); err == nil {
		t.Error("an unknown authority was trusted")
	}
	if _, err := post(t, newClient(t, url+"?insecure=true", Options{}), ""); err != nil {
		t.Error(err)
	}
	ca := filepath.Join(t.TempDir(), "ca.pem")
	c := newClient(t, url, Options{TLS: &config.TLS{CA: ca}})
	if _, err := post(t, c, ""); err == nil {
		t.Error("connected without the authority's file")
	}
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := post(t, c, ""); err != nil {
		t.Error(err)
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "3": 3 * time.Second, "99999999999999": maxRetryAfter,
		"Thu, 01 Jan 2026 00:01:00 GMT": time.Minute, "Wed, 31 Dec 2025 00:00:00 GMT": 0,
	} {
		if got := retryAfter(http.Header{"Retry-After": {value}}, now); got != want {
			t.Errorf("%q: got %v, want %v", value, got, want)
		}
	}
}
