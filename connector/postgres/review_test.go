//go:build integration

package postgres

import (
	"slices"
	"testing"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/webhook"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationReview(t *testing.T) {
	startHost(t).run(t, map[string]func(*database){
		"rows":                  reviewedRows,
		"values of many types":  reviewedTypes,
		"a key_field":           reviewedKeyField,
		"a table without a key": reviewedEvents,
	})
}

func (d *database) expectRecencies(msgs []*connector.Message, want ...connector.Recency) {
	d.Helper()
	got, err := d.source().Review(d.Context(), msgs)
	natstest.Must(d, err)
	if !slices.Equal(got, want) {
		d.Errorf("the recencies are %v, want %v", got, want)
	}
}

func reviewedRows(d *database) {
	d.sql("create table t (id int primary key, v text); insert into t values (4, 'a'), (5, 'a')")
	d.drain()
	d.sql("insert into t values (1, 'a'), (2, 'a'), (3, 'a'); delete from t where id = 4; delete from t where id = 5")
	msgs := d.drain()
	d.sql("update t set v = null where id = 2; delete from t where id = 3; insert into t values (5, 'b'); alter table t add w int")
	d.expectRecencies(msgs, connector.Newest, connector.Superseded, connector.Superseded, connector.Newest, connector.Superseded)
	d.sql("update t set w = 1")
	d.expectRecencies(msgs[:1], connector.Unknown)
}

func reviewedTypes(d *database) {
	d.sql(`create table t (a text, b bool, f float8, n numeric, j jsonb, z timestamptz, y bytea, r int[], e text, primary key (a, b, f))`)
	d.drain()
	d.sql(`insert into t values ('it''s "é"', true, 10, 1.0, '{"a": 1.0}', now(), '\x00ff', '{1,2}', ''), ('', false, 'NaN', null, null, null, null, null, null)`)
	d.expectRecencies(d.drain(), connector.Newest, connector.Newest)
}

func reviewedKeyField(d *database) {
	d.sql("create table t (id int primary key, v text unique); alter table t replica identity full; insert into t values (1, 'a')")
	target := &webhook.Settings{}
	target.KeyField = "data.v"
	d.target = target
	d.drain()
	d.sql("update t set v = 'b'")
	msgs := d.drain()
	d.expectRecencies(msgs, connector.Newest, connector.Newest)
	d.sql("insert into t values (2, 'a')")
	d.expectRecencies(msgs, connector.Superseded, connector.Newest)
}

func reviewedEvents(d *database) {
	d.sql("create table t (v text); alter table t replica identity full")
	d.drain()
	d.sql("insert into t values ('a'); truncate t")
	msgs := d.drain()
	d.expectRecencies(msgs, connector.Newest, connector.Newest)
	d.sql("insert into t values ('b')")
	d.expectRecencies(msgs, connector.Newest, connector.Superseded)
}
