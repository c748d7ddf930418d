package natsurl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// saveContexts gives the test contexts of its own, by name.
func saveContexts(t *testing.T, contexts map[string]string) {
	root := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", root)
	folder := filepath.Join(root, "nats", "context")
	if err := os.MkdirAll(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range contexts {
		if err := os.WriteFile(filepath.Join(folder, name+".json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOptionsOverrideAContext(t *testing.T) {
	saveContexts(t, map[string]string{"My Hub": `{"url": "nats://u:hunter2@a:1,b", "jetstream_domain": "leaf", "inbox_prefix": "mine"}`})
	for text, want := range map[string][2]string{
		"context://My Hub":                             {"$JS.leaf.API.", "mine"},
		" CONTEXT://My%20Hub/?domain=other":            {"$JS.other.API.", "mine"},
		"context://My Hub?api_prefix=A&inbox_prefix=B": {"A.", "B"},
	} {
		list, err := Parse(text)
		if got := [2]string{list.APIPrefix, list.InboxPrefix}; err != nil || got != want || len(list.Servers) != 2 {
			t.Errorf("%s gives %+v, %v", text, list, err)
		}
		if got := Address(text); got != "nats://a:1,b" {
			t.Errorf("the address of %s is %s", text, got)
		}
	}
}

func TestAFaultyContextIsNamed(t *testing.T) {
	saveContexts(t, map[string]string{
		"good": `{}`, "cut": `{"password": hunter2`, "list": `[]`, "loop": `{"url": "context://loop"}`,
		"socks": `{"socks_proxy": "socks5://u:hunter2@proxy"}`, "vault": `{"creds": "op://hunter/2"}`, "nsc": `{"nsc": "nsc://O/A/U"}`,
		"inbox": `{"inbox_prefix": "a.*"}`, "large": strings.Repeat(" ", maxContextSize+1),
	})
	for text, want := range map[string]string{
		"context://absent":           "absent.json",
		"context://":                 "context://NAME",
		"context://..%2Fgood":        "context://NAME",
		"context://u:hunter2@good":   "a login goes in the context",
		"context://good,nats://b":    "stands alone",
		"nats://b,context://good":    "stands alone",
		"context://good?domian=x":    "unknown option",
		"context://cut":              "not valid JSON",
		"context://list":             "not as the nats CLI writes it",
		"context://loop":             "whose url",
		"context://socks":            "SOCKS",
		"context://vault":            "program op",
		"context://nsc":              "program nsc",
		"context://inbox":            "inbox_prefix",
		"context://large":            "larger than",
		"nats://a?inbox_prefix=":     "inbox_prefix",
		"nats://a?inbox_prefix=a%0A": "inbox_prefix",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}
