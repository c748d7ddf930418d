package postgres

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func load(url string, settings ...string) (*config.Config, error) {
	text := srtest.Config("EAST", srtest.Flow("SHOP", url, "nats://127.0.0.1:1", settings...))
	return config.Parse("sr.yaml", []byte(text), Connector())
}

func TestMistakes(t *testing.T) {
	const url, tables = "postgres://u:hush@127.0.0.1:1/shop", "tables: [t]"
	for want, flow := range map[string][]string{
		"tables: is required":         {url},
		"neither table nor":           {url, "tables: [a.b.c]"},
		"wildcard":                    {url, `tables: ["public.*"]`},
		"write a list":                {url, "tables: a, b"},
		`"upsert" is none of`:         {url, tables, "operations: [upsert]"},
		"names no entry of tables":    {url, tables, "table_operations: {u: [insert]}"},
		"lists no operation":          {url, tables, "table_operations: {t: []}"},
		`table_operations.t: "up" is`: {url, tables, "table_operations: {t: [up]}"},
		"slot: may have":              {url, tables, "slot: My-Slot"},
		"contradicts snapshot":        {url, tables, "operations: [read]", "start_at_end: true"},
		"not a valid PostgreSQL URL":  {"postgres://u:hush@127.0.0.1:port/shop", tables},
		"a file that cannot be read":  {url + "?sslmode=verify-full&sslrootcert=absent.pem", tables},
		"publication: must be a name": {url, tables, "publication: " + strings.Repeat("p", 64)},
	} {
		_, err := load(flow[0], flow[1:]...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gave %v, want %q", flow, err, want)
		}
	}
	if _, err := load(url+"?replication=database", tables, "snapshot: true"); err != nil {
		t.Error(err)
	}
}

func TestTwoFlowsCannotShareASlot(t *testing.T) {
	flow := func(stream, host string) string {
		return srtest.Flow(stream, "postgres://"+host+"/shop", "nats://127.0.0.1:1", "tables: [t]", "slot: shop")
	}
	text := srtest.Config("EAST", flow("A", "127.0.0.1:1"), flow("B", "127.0.0.1:2"), flow("C", "127.0.0.1:1"))
	_, err := config.Parse("sr.yaml", []byte(text), Connector())
	if err == nil || !strings.Contains(err.Error(), "streams[2].slot: streams[0] has the same slot") || strings.Contains(err.Error(), "streams[1]") {
		t.Errorf("got %v", err)
	}
}

func TestAnotherKindOfServerIsRefusedAtOnce(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	s := source{}
	// The line break in the user's name ends what the other server takes for a request.
	s.env.Flow.SourceURL = "postgres://u%0A@" + web.Listener.Addr().String() + "/shop?sslmode=disable"
	if _, err := s.connect(t.Context()); err == nil || !strings.Contains(err.Error(), "invalid body length") {
		t.Errorf("got %v", err)
	}
}

func TestDefaultSlotsAreValidAndDistinct(t *testing.T) {
	seen := map[string]bool{}
	long := strings.Repeat("Long-Näme", 10)
	for _, names := range [][4]string{
		{"EAST", "a", "S", "db"}, {"WEST", "a", "S", "db"}, {"EAST", "A", "S", "db"}, {"EAST", "a", "T", "db"}, {"EAST", "a", "S", "other"},
		{"EAST", long + "1", "S", "db"}, {"EAST", long + "2", "S", "db"},
	} {
		slot := defaultSlot(connector.Env{Site: names[0], Flow: config.Flow{Name: names[1], Stream: names[2]}}, names[3])
		if seen[slot] || notInSlotName.MatchString(slot) || len(slot+snapshotSuffix) > nameLimit {
			t.Errorf("%v gave %q", names, slot)
		}
		seen[slot] = true
	}
}

func FuzzParseTableName(f *testing.F) {
	f.Add("public.Users")
	f.Add(`"a.b"."c""d"`)
	f.Fuzz(func(t *testing.T, text string) {
		name, err := parseTableName(text)
		if err != nil {
			return
		}
		again, err := parseTableName(quoteName(name.schema.written, name.table.written))
		if err != nil || again.schema.written != name.schema.written || again.table.written != name.table.written {
			t.Fatalf("%q gave %v, and then %v, %v", text, name, again, err)
		}
	})
}
