//go:build integration

package servertest

import (
	"net/http"
	"strings"
	"testing"
)

func TestIntegrationCouchDBKeepsItsDataOverARestart(t *testing.T) {
	t.Parallel()
	couch := StartCouchDB(t)
	couch.Do(t, http.MethodPut, "db", nil)
	couch.Do(t, http.MethodPut, "db/doc", map[string]int{"n": 7})
	couch.Restart(t)
	if doc := string(couch.Do(t, http.MethodGet, "db/doc", nil)); !strings.Contains(doc, `"n":7`) {
		t.Fatalf("got %s", doc)
	}
}

func TestIntegrationPostgresKeepsItsDataOverARestart(t *testing.T) {
	t.Parallel()
	pg := StartPostgres(t)
	pg.SQL(t, "postgres", "create table t as select 7 as n")
	pg.Restart(t)
	if got := pg.SQL(t, "postgres", "select n, current_setting('wal_level') from t"); got != "7|logical" {
		t.Fatalf("got %q", got)
	}
}
