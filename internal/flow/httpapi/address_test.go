package httpapi

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestParseAddress(t *testing.T) {
	for raw, want := range map[string]string{
		"couchdb://u:hush@h:5984/db":            "couchdb http://h:5984/db false",
		" CouchDB+HTTPS://h/a%2Fb?insecure ":    "couchdb https://h/a%2Fb true",
		"https://h/?z=%7e&insecure=false&a=b+c": "https https://h/?z=%7e&a=b+c false",
		"couchdb+ftp://h":                       "unknown scheme",
		"h:5984":                                "needs a scheme",
		"http://u:hush/x@h":                     "percent-encode",
		"http://u:1#hush@h":                     "%23",
		"http://h:70000":                        "port",
		"https://h?insecure=maybe":              "neither true nor false",
	} {
		at, err := ParseAddress(raw)
		got := fmt.Sprint(at.Scheme, " ", &at.URL, " ", at.Insecure)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hush") {
			t.Errorf("%q: got %q, want %q", raw, got, want)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("couchdb+https://u:p@h:1/db?insecure=true&a=b")
	f.Add("http://[::1]/%zz")
	f.Fuzz(func(t *testing.T, raw string) {
		at, err := ParseAddress(raw)
		if err == nil && (at.URL.User != nil || at.URL.Host == "" || !strings.HasPrefix(at.URL.Scheme, "http")) {
			t.Fatalf("%q gave %v", raw, &at.URL)
		}
	})
}

func TestAuthMistakes(t *testing.T) {
	known := Sessions{Cookie: "id", LoginURL: "http://h/login"}
	for _, c := range []struct {
		url   string
		auth  *Auth
		known Sessions
		want  []string
	}{
		{url: "http://h"},
		{url: "http://u@h", auth: &Auth{Password: "p"}},
		{url: "http://u:p@h", auth: &Auth{Type: Session}, known: known},
		{url: "http://h", auth: &Auth{Session: "s"}, known: known},
		{url: "http://h", auth: &Auth{Password: "p"}, want: []string{"a.username"}},
		{url: "http://u@h", auth: &Auth{Username: "v"}, want: []string{"a.username"}},
		{url: "http://h", auth: &Auth{Type: "digest"}, want: []string{"a.type"}},
		{url: "http://h", auth: &Auth{Token: "a\nb"}, want: []string{"a.token"}},
		{url: "http://h", auth: &Auth{Token: "t", Username: "u"}, want: []string{"a.username"}},
		{url: "http://h", auth: &Auth{Session: "s"}, want: []string{"a.cookie"}},
		{url: "http://h", auth: &Auth{Session: "s;"}, known: known, want: []string{"a.session"}},
		{url: "http://u:p@h", auth: &Auth{Type: Session}, want: []string{"a.login_url"}},
	} {
		at, err := ParseAddress(c.url)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		c.auth.Validate("a", at, c.known, func(key, _ string, _ ...any) { got = append(got, key) })
		if !slices.Equal(got, c.want) {
			t.Errorf("%s with %+v: mistakes under %v, want %v", c.url, c.auth, got, c.want)
		}
	}
}
