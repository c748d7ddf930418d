package webhook_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamreplicator/sr/connector"
	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/connector/webhook"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

const quick = "retry: {initial: 5ms, max: 20ms}"

func open(t *testing.T, url string, settings ...string) *ct.Attempt {
	t.Helper()
	target, _ := ct.NewTarget(t, webhook.Connector(), url, settings...)
	return ct.OpenWriter(t, target, ct.Bucket())
}

func TestContract(t *testing.T) {
	t.Parallel()
	ct.RunTargetSuite(t, webhook.Connector(), func(t *testing.T) ct.Destination { return targettest.NewEndpoint(t, nil).Destination })
}

func TestWhatARequestCarries(t *testing.T) {
	t.Parallel()
	seen := make(chan string, 2)
	e := targettest.NewEndpoint(t, func(_ http.ResponseWriter, r *http.Request) bool {
		h := r.Header.Get
		seen <- fmt.Sprintln(r.Method, r.RequestURI, h("Authorization"), h("X-Team"), h("Content-Type"), h("Choria-SR-Subject"), h("X-Publisher"), h("Idempotency-Key"))
		return false
	})
	put, deletion := ct.Put(1, "a/b+\n", "{}"), ct.Delete(2, "a/b+\n")
	put.Header, put.ID, deletion.ID = connector.Header{"X-Publisher": {"own"}}, "one", "two\n"
	open(t, e.URL+"/?z=1", "method: post", "headers: {x-team: ops}", "params: {a b: c&d}", "target_auth: {token: t0k}").Deliver(put, deletion)
	for _, want := range []string{
		"POST /docs/a%2Fb%2B%0A?z=1&a+b=c%26d Bearer t0k ops application/json   bucket-one\n",
		"DELETE /docs/a%2Fb%2B%0A?z=1&a+b=c%26d Bearer t0k ops    bucket-two%0A\n",
	} {
		if got := <-seen; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnEventNamesItsSubject(t *testing.T) {
	t.Parallel()
	e := targettest.NewEndpoint(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if subject := r.Header.Get("Choria-SR-Subject"); subject != "orders.%C3%A9" || r.URL.Path != "/docs/"+r.Header.Get("Idempotency-Key") {
			t.Errorf("%s has the subject %q", r.URL.Path, subject)
		}
		return false
	})
	target, _ := ct.NewTarget(t, webhook.Connector(), e.URL)
	ct.OpenWriter(t, target, ct.Stream()).Deliver(ct.Put(1, "orders.é", "{}"))
}

func TestAnEchoedKeyStaysOutOfTheError(t *testing.T) {
	t.Parallel()
	e := targettest.NewEndpoint(t, func(w http.ResponseWriter, r *http.Request) bool {
		http.Error(w, fmt.Sprintln("east has no", strings.Fields(r.Header.Get("X-Key"))[1], r.FormValue("key"), r.FormValue("sig")), http.StatusBadRequest)
		return true
	})
	a, m := open(t, e.URL+"?sig=hush-in-url", "headers: {X-Key: Key hush-in-header, X-Site: east}", "params: {key: hush/in params}"), ct.Put(1, "k", "{}")
	a.Write(m)
	a.WaitRefusal(m, "east has no [redacted] [redacted] [redacted]")
}

func TestDotsAreNoID(t *testing.T) {
	t.Parallel()
	e := targettest.NewEndpoint(t, func(_ http.ResponseWriter, r *http.Request) bool {
		t.Errorf("%s %s was sent", r.Method, r.RequestURI)
		return true
	})
	a := open(t, e.URL)
	for _, m := range []*connector.Message{ct.Delete(1, "."), ct.Put(2, "..", "{}")} {
		a.Write(m)
		a.WaitRefusal(m, "cannot be a segment")
	}
}

func TestWhatEachReplyMeans(t *testing.T) {
	t.Parallel()
	const hangUp, silence = -1, -2
	for _, c := range []struct {
		status   int
		deletion bool
		setting  string
		want     string
	}{
		{status: 204, want: "stored"},
		{status: 404, deletion: true, want: "retried"},
		{status: 404, deletion: true, setting: "trust_404: true", want: "stored"},
		{status: 408, want: "retried"},
		{status: 429, want: "retried"},
		{status: 500, want: "retried"},
		{status: 401, want: "retried"},
		{status: 403, want: "retried"},
		{status: hangUp, want: "retried"},
		{status: silence, setting: "timeout: 500ms", want: "retried"},
		{status: 307, want: "refused"},
		{status: 404, want: "refused"},
		{status: 409, want: "refused"},
		{status: 409, setting: "retry: {statuses: [409]}", want: "retried"},
		{status: 500, setting: "retry: {statuses: [409]}", want: "refused"},
	} {
		t.Run(fmt.Sprint(c.status, c.want), func(t *testing.T) {
			t.Parallel()
			var first atomic.Pointer[string]
			var repeated atomic.Bool
			e := targettest.NewEndpoint(t, func(w http.ResponseWriter, r *http.Request) bool {
				if key := r.Header.Get("Idempotency-Key"); !first.CompareAndSwap(nil, &key) {
					repeated.Store(key == *first.Load())
					return false
				}
				switch c.status {
				case hangUp:
					panic(http.ErrAbortHandler)
				case silence:
					<-r.Context().Done()
				default:
					w.Header().Set("Location", "/docs/elsewhere")
					w.WriteHeader(c.status)
				}
				return true
			})
			m := ct.Put(1, "k", "")
			if c.deletion {
				m = ct.Delete(1, "k")
			}
			a := open(t, e.URL, c.setting)
			a.SetAside()
			a.Deliver(m)
			got := "stored"
			if repeated.Load() {
				got = "retried"
			} else if a.Refusals() > 0 {
				got = "refused"
			}
			if got != c.want {
				t.Errorf("it was %s", got)
			}
		})
	}
}

func TestRetryAfterDelaysOnlyItsKey(t *testing.T) {
	t.Parallel()
	var refusedAt atomic.Pointer[time.Time]
	e := targettest.NewEndpoint(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/docs/busy" {
			return false
		}
		if refusedAt.CompareAndSwap(nil, new(time.Now())) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return true
		}
		if waited := time.Since(*refusedAt.Load()); waited < time.Second {
			t.Errorf("it came back after %v", waited)
		}
		return false
	})
	open(t, e.URL, quick).Deliver(ct.Put(1, "busy", "{}"), ct.Put(2, "free", "{}"))
	if held := e.Documents(); len(held) != 2 {
		t.Errorf("the endpoint holds %v", held)
	}
}

func TestADocumentThatAlwaysFailsRunsOutOfAttempts(t *testing.T) {
	t.Parallel()
	e := targettest.NewEndpoint(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/docs/bad" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return r.URL.Path == "/docs/bad"
	})
	a := open(t, e.URL, "retry: {initial: 5ms, max: 20ms, attempts: 3}", "on_error: dead_letter", "dead_letter: {file: letters}")
	a.SetAside()
	bad := ct.Put(1, "bad", "{}")
	a.Deliver(bad, ct.Put(2, "good", "{}"))
	a.WaitRefusal(bad, "failed 3 times while other messages were stored: HTTP 500")
}

func TestARefusedLoginHoldsEveryKey(t *testing.T) {
	t.Parallel()
	var allowed atomic.Bool
	var denials atomic.Int64
	e := targettest.NewEndpoint(t, func(w http.ResponseWriter, r *http.Request) bool {
		if allowed.Load() || r.URL.Path == "/docs/later" {
			return false
		}
		denials.Add(1)
		http.Error(w, "not for "+r.Header.Get("Authorization"), http.StatusForbidden)
		return true
	})
	a := open(t, e.URL, quick, "target_auth: {token: hush}")
	a.SetAside()
	a.Write(ct.Put(1, "first", "{}"))
	if fault := a.Fault(connector.ErrLogin); strings.Contains(fault.Error(), "hush") {
		t.Errorf("the token is in %q", fault)
	}
	natstest.Eventually(t, natstest.Patience, "a second try", func() bool { return denials.Load() > 1 })
	a.Write(ct.Put(2, "later", "{}"))
	seen := denials.Load()
	natstest.Eventually(t, natstest.Patience, "more tries", func() bool { return denials.Load() > seen+2 })
	if a.Open() != 2 {
		t.Errorf("%d of 2 messages are held", a.Open())
	}
	allowed.Store(true)
	a.WaitOpen(0)
}

func TestSessionsOverTLS(t *testing.T) {
	t.Parallel()
	var session atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/login" {
			http.SetCookie(w, &http.Cookie{Name: "id", Value: fmt.Sprint(session.Add(1))})
		} else if r.Header.Get("Cookie") != fmt.Sprint("id=", session.Load()) || r.ContentLength != 2 {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	auth := fmt.Sprintf("target_auth: {username: u, password: p, login_url: %q}", server.URL+"/login")
	a := open(t, server.URL+"?insecure=true", auth)
	a.Deliver(ct.Put(1, "k", "{}"))
	session.Add(1)
	a.Deliver(ct.Put(2, "k", "{}"))

	distrustful := open(t, server.URL, auth)
	distrustful.Write(ct.Put(1, "k", "{}"))
	if fault := distrustful.Fault(nil); !errors.Is(fault, connector.ErrUnreachable) || !strings.Contains(fault.Error(), "certificate") {
		t.Errorf("an unknown certificate gave %v", fault)
	}
}

func TestMistakes(t *testing.T) {
	const url = "http://u:hush@127.0.0.1/docs"
	ct.ExpectTargetMistakes(t, webhook.Connector(), []ct.TargetMistake{
		{URL: url, Settings: "method: GET", Want: "PUT or POST"},
		{URL: url, Settings: "format: toml", Want: "must be json"},
		{URL: url, Settings: "target_tls: {ca: ca.pem}", Want: "https://"},
		{URL: url, Settings: "retry: {attempts: 3}", Want: "needs on_error: dead_letter"},
		{URL: url, Settings: "retry: {attempts: 1}", Want: "at least 2"},
		{URL: url, Settings: "retry: {attempts: 3}\nconcurrency: 1\non_error: dead_letter\ndead_letter: {file: letters}", Want: "concurrency above 1"},
		{URL: url, Settings: "topic: a", Want: "topic"},
		{URL: url, Settings: "target_stream: A", Want: "target_stream"},
		{URL: url, Settings: `headers: {A: "hush\r\nB: 1"}`, Want: "line break"},
		{URL: url, Settings: "headers: {a b: hush}", Want: "not a header name"},
		{URL: url, Settings: "headers: {idempotency-key: hush}", Want: "set for each request"},
		{URL: url, Settings: "headers: {Authorization: hush}", Want: "cannot be used with"},
		{URL: url + "," + url, Want: "not a list"},
	})
}
