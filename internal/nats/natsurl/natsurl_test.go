package natsurl

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestParse(t *testing.T) {
	for urls, want := range map[string]string{
		"East.example":                     "[nats://east.example:4222]",
		" nats://a:1 , tls://b,":           "[nats://a:1 tls://b:4222]",
		"NATS://u:p%2Fq@[::1]":             "[nats://u:p%2Fq@[::1]:4222]",
		"nats://u:p@ss@a,nats://token@b":   "[nats://u:p%40ss@a:4222 nats://token@b:4222]",
		"wss://a/nats?compress=true":       "[wss://a:443/nats]",
		"nats://a?credentials=/o@c/u.cred": "[nats://a:4222]",
	} {
		if list, err := Parse(urls); err != nil || fmt.Sprint(list.Servers) != want {
			t.Errorf("%q gives %v, %v", urls, list.Servers, err)
		}
	}
}

func TestOptionsHoldForTheWholeList(t *testing.T) {
	list, err := Parse("ws://a?jwt=u.jwt&nkey=u.nk&insecure,ws://b?tls_handshake_first=true&connect_timeout=7&compress=1&jwt=u.jwt")
	if err != nil || list.JWT != "u.jwt" || list.NKey != "u.nk" || !list.Insecure || !list.HandshakeFirst || !list.Compress || list.ConnectTimeout != 7*time.Second {
		t.Errorf("got %+v, %v", list, err)
	}
	if list, err := Parse("tls://a?insecure=false&connect_timeout=1500ms"); err != nil || list.Insecure || list.ConnectTimeout != 1500*time.Millisecond {
		t.Errorf("got %+v, %v", list, err)
	}
}

func TestAnotherJetStream(t *testing.T) {
	for option, want := range map[string]string{
		"domain=leaf": "$JS.leaf.API.", "api_prefix=JS.a": "JS.a.", "api_prefix=JS.a.": "JS.a.", "api_prefix=JS.a.>": "JS.a.", "api_prefix=$JS.API": "",
	} {
		if list, err := Parse("a?" + option); err != nil || list.APIPrefix != want {
			t.Errorf("%s gives %q, %v", option, list.APIPrefix, err)
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	for urls, want := range map[string]string{
		" , ":                       "no server",
		"nats://":                   "not a URL",
		"nats://a:99999":            "port",
		"nats://u:12/x@a":           "%2F",
		"nats://to,ken@a":           "%2C",
		"nats://a,ws://b":           "mixes",
		"nats://a,http://b":         "http://",
		"nats://a?creds=x":          "creds",
		"nats://a?jwt=x":            "nkey",
		"nats://a?compress":         "ws://",
		"nats://a?insecure=maybe":   "true or false",
		strings.Repeat("a", 70_000): "longer than 64 KiB",
		"a?domain=":                 "JetStream domain",
		"a?domain=b.c":              "JetStream domain",
		"a?api_prefix=b.*":          "imports $JS.API",
		"a?domain=b&api_prefix=c":   "both",
		strings.Repeat("a,", 300):   "more than 256 servers",
		"a?connect_timeout=0":       "duration",
		"a?nkey=x&credentials=y":    "both",
		"a?nkey=x,b?nkey=y":         "two values",
		"a?jwt=eyJa.b.c&nkey=x":     "must name a file",
	} {
		if _, err := Parse(urls); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", urls, err, want)
		}
	}
}

func TestRedact(t *testing.T) {
	for urls, want := range map[string]string{
		"":                                       "",
		"nats://u:p@a:1, nats://t@b:2":           "nats://a:1,nats://b:2",
		"tls://a?credentials=/o@c/u.creds":       "tls://a",
		"postgres://u:p@a:1,b:2/db?password=x,y": "postgres://a:1,b:2/db",
		"https://[::1]:9/hook?key=x#y":           "https://[::1]:9/hook",
		"nats://user:password":                   "nats://[redacted]",
		"couchdb+https://u:12/34@a/db":           "couchdb+https://[redacted]",
		"host=a password=b":                      "[redacted]",
	} {
		if got := Redact(urls); got != want {
			t.Errorf("%q gives %q, want %q", urls, got, want)
		}
	}
}

func TestNoPieceOfASecretIsShown(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"QQQ", "777", "/", "?", "#", ",", "@", ":", "%", " ", "=", "&", "[", "\n"})
	forms := []string{"nats://u:%s@h:1", "nats://%s@h", "u:%s@h", "nats://a,nats://u:%s@h?insecure"}
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			secret := strings.Join(rapid.SliceOfN(pieces, 1, 5).Draw(t, "secret"), "")
			urls := fmt.Sprintf(rapid.SampledFrom(forms).Draw(t, "form"), secret)
			_, err := Parse(urls)
			if shown := strings.ToUpper(fmt.Sprint(Redact(urls), err)); strings.Contains(shown, "QQQ") || strings.Contains(shown, "777") {
				t.Fatalf("%q shows as %s", urls, shown)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a", "nats://u:p@a:1,tls://b?insecure", "ws://[::1]/x?compress", "://", "%zz"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, urls string) {
		if shown := Redact(urls); strings.ContainsAny(shown, "@?") {
			t.Errorf("%q shows as %q", urls, shown)
		}
		list, err := Parse(urls)
		if err == nil && (len(list.Servers) == 0 || list.Servers[0].Port() == "" || list.Servers[0].RawQuery != "") {
			t.Errorf("%q gives %v", urls, list.Servers)
		}
	})
}
