package changes

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// scene is a flow's source, behind a link that a test can break.
type scene struct {
	*testing.T
	link     *natstest.Link
	url      string
	settings Settings
	env      connector.Env
}

// newScene takes a URL with %s in place of the server's address.
func newScene(t *testing.T, address, url string, settings Settings) *scene {
	link := natstest.NewLink(t, 0, address)
	return &scene{T: t, link: link, url: strings.Replace(url, "%s", link.Addrs[0], 1), settings: settings, env: connectortest.SourceEnv(t)}
}

func gatewayScene(t *testing.T, scheme string, settings Settings) (*gateway, *scene) {
	g := newGateway(t, scheme)
	return g, newScene(t, g.Listener.Addr().String(), scheme+"://%s/shop.sales.orders", settings)
}

func (s *scene) sourceIn(env connector.Env) connector.Source {
	s.Helper()
	settings := s.settings
	env.Flow.SourceURL = s.url
	settings.Validate(&env.Flow, func(key, format string, args ...any) { s.Fatalf(key+" "+format, args...) })
	made, err := settings.NewSource(env)
	natstest.Must(s, err)
	return made
}

func (s *scene) source() *source { return s.sourceIn(s.env).(*source) }

func (s *scene) open() *connectortest.Reading {
	s.Helper()
	return connectortest.OpenSource(s, s.source())
}

// drain runs the flow once.
func (s *scene) drain() []*connector.Message {
	s.Helper()
	env := s.env
	env.Once = true
	return connectortest.ReadOnce(s, s.sourceIn(env))
}

func (s *scene) store(add func(first, last int)) connectortest.Store {
	return connectortest.Store{
		Source: s.sourceIn, Append: add, Cut: s.link.Cut,
		Number: func(m *connector.Message) int { return int(gjson.GetBytes(m.Data, "n").Int()) },
	}
}

// expect compares messages with their keys, each followed by " deleted" or " removed" if it is a deletion.
func (s *scene) expect(msgs []*connector.Message, want ...string) {
	s.Helper()
	var got []string
	for _, m := range msgs {
		doc, key := gjson.ParseBytes(m.Data), m.Key
		if !json.Valid(m.Data) || doc.Get("_id").Str != key {
			s.Fatalf("%q has the body %s", key, m.Data)
		}
		for _, kind := range []string{"deleted", "removed"} {
			if doc.Get("_" + kind).Bool() {
				key += " " + kind
			}
		}
		if (m.Op == connector.Delete) != (key != m.Key) {
			s.Errorf("%s has the Op %d", m.Data, m.Op)
		}
		got = append(got, key)
	}
	if !slices.Equal(got, want) {
		s.Fatalf("got %q, want %q", got, want)
	}
}

func (s *scene) finds(severity connector.Severity, text string) {
	s.Helper()
	findings := s.source().Check(s.Context())
	if !slices.ContainsFunc(findings, func(f connector.Finding) bool { return f.Severity == severity && strings.Contains(fmt.Sprint(f), text) }) {
		s.Fatalf("no %s with %q among %+v", severity, text, findings)
	}
}

// bothWays runs a test with documents in the feed, and with documents fetched.
func bothWays(t *testing.T, test func(*testing.T, Settings)) {
	for name, inline := range map[string]bool{"inline": true, "fetched": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, Settings{IncludeDocs: &inline})
		})
	}
}
