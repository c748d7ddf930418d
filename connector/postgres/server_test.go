//go:build integration

package postgres

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
)

// host is a server that gives each test a database.
type host struct {
	*servertest.Postgres
	databases atomic.Int64
}

func startHost(t *testing.T, settings ...string) *host {
	t.Parallel()
	return &host{Postgres: servertest.StartPostgres(t, settings...)}
}

type database struct {
	*testing.T
	host       *host
	name, url  string
	settings   Settings
	target     config.Settings
	stateStore string
}

func (h *host) database(t *testing.T) *database {
	name := fmt.Sprint("db", h.databases.Add(1))
	h.SQL(t, "postgres", "create database %s", name)
	return &database{T: t, host: h, name: name, url: h.URL(name), settings: Settings{Tables: []string{"t"}}}
}

// run gives each test a database, and runs them in parallel.
func (h *host) run(t *testing.T, tests map[string]func(*database)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(h.database(t))
		})
	}
}

func (d *database) sql(format string, args ...any) string {
	d.Helper()
	return d.host.SQL(d, d.name, format, args...)
}

func (d *database) sourceIn(env connector.Env) *source {
	d.Helper()
	settings := d.settings
	settings.Operations = slices.Clone(settings.Operations)
	env.Flow.SourceURL, env.Flow.TargetSettings = d.url, d.target
	env.StateStore = cmp.Or(env.StateStore, d.stateStore)
	settings.Validate(&env.Flow, func(key, format string, args ...any) { d.Fatalf(key+" "+format, args...) })
	s, err := settings.newSource(env)
	natstest.Must(d, err)
	return s
}

func (d *database) source() *source { return d.sourceIn(connectortest.SourceEnv(d)) }

func (d *database) open() *connectortest.Reading {
	d.Helper()
	return connectortest.OpenSource(d, d.source())
}

// drain runs the flow once.
func (d *database) drain() []*connector.Message {
	d.Helper()
	env := connectortest.SourceEnv(d)
	env.Once = true
	return connectortest.ReadOnce(d, d.sourceIn(env))
}

// expect compares messages with lines of "OP key data".
func (d *database) expect(msgs []*connector.Message, want ...string) {
	d.Helper()
	var got []string
	for _, m := range msgs {
		if !json.Valid(m.Data) {
			d.Fatalf("not JSON: %s", m.Data)
		}
		event := gjson.ParseBytes(m.Data)
		if (m.Op == connector.Delete) != (event.Get("op").Str == "DELETE") {
			d.Errorf("the Op of %s is %d", m.Data, m.Op)
		}
		got = append(got, event.Get("op").Str+" "+m.Key+" "+event.Get("data").Raw)
	}
	if !slices.Equal(got, want) {
		d.Fatalf("got\n%.3000s\nwant\n%.3000s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// refused requires Open to fail with this text, and Check to say the same.
func (d *database) refused(text string) error {
	d.Helper()
	_, err := d.source().Open(d.Context())
	if err == nil || !strings.Contains(err.Error(), text) {
		d.Fatalf("Open gave %v, want %q", err, text)
	}
	d.finds(connector.Failure, text)
	return err
}

func (d *database) finds(severity connector.Severity, text string) {
	d.Helper()
	findings := d.source().Check(d.Context())
	if !slices.ContainsFunc(findings, func(f connector.Finding) bool { return f.Severity == severity && strings.Contains(f.Detail, text) }) {
		d.Fatalf("no %s with %q among %+v", severity, text, findings)
	}
}

func (d *database) eventually(what, format string, args ...any) {
	d.Helper()
	natstest.Eventually(d, natstest.Patience, what, func() bool { return d.sql(format, args...) == "t" })
}

func TestIntegrationContract(t *testing.T) {
	h := startHost(t)
	connectortest.Source(t, func(t *testing.T) connectortest.Store {
		d := h.database(t)
		d.sql("create table t (id int primary key, padding text default repeat('x', 300))")
		link := natstest.NewLink(t, 0, h.Address)
		d.url = strings.Replace(d.url, h.Address, link.Addrs[0], 1)
		return connectortest.Store{
			Source: func(env connector.Env) connector.Source { return d.sourceIn(env) },
			Append: func(first, last int) {
				d.sql("do $$ begin for i in %d..%d loop insert into t values (i); if i %% 7 = 0 then commit; end if; end loop; end $$", first, last)
			},
			Number: func(m *connector.Message) int { return int(gjson.GetBytes(m.Data, "data.id").Int()) },
			Cut:    link.Cut,
		}
	})
}
