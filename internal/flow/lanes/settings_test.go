package lanes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

func TestKeysAndIDs(t *testing.T) {
	for _, c := range []struct {
		settings Settings
		m        connector.Message
		events   bool
		want     string
	}{
		{m: connector.Message{Key: "k", ID: "7"}, want: "k as k"},
		{m: connector.Message{Key: "k", ID: "7"}, events: true, want: "k as o-7"},
		{m: connector.Message{Key: "k", ID: "7", Op: connector.Update}, events: true, want: "k as k"},
		{m: connector.Message{Collection: "log", ID: "7"}, want: "log as o-7"},
		{m: connector.Message{Collection: "log", Op: connector.Delete}, want: "its source gave none"},
		{m: connector.Message{Collection: "log", ID: "7", Op: connector.Delete, Data: []byte(`{}`)}, want: "log as o-7"},
		{settings: Settings{KeyField: "id"}, m: connector.Message{Collection: "log", ID: "7", Barrier: true}, want: "log as o-7"},
		{m: connector.Message{Key: "k", Route: &connector.Route{ID: "r"}}, events: true, want: "r as r"},
		{m: connector.Message{Key: strings.Repeat("k", 9000)}, want: "limit is 8192"},
		{settings: Settings{KeyField: "id"}, m: connector.Message{Data: []byte(`{"id":1e400}`)}, events: true, want: "1e400 as 1e400"},
		{settings: Settings{KeyField: "id"}, m: connector.Message{Data: []byte(`{"id":null}`)}, want: "null or empty"},
		{settings: Settings{KeyField: "id"}, m: connector.Message{Data: []byte(`{"id":[1]}`)}, want: "not one value"},
		{settings: Settings{KeyField: "id"}, m: connector.Message{Key: "k", Op: connector.Delete}, want: "a deletion does not carry"},
		{settings: Settings{KeyHeader: "Id"}, want: `key_header "Id" is missing`},
		{settings: Settings{KeySubjectToken: 3}, m: connector.Message{Subject: "a.b"}, want: "key_subject_token 3 is not in"},
	} {
		item := &Item{Message: &c.m}
		keys := c.settings.Keys(connector.Origin{Identity: "o", Events: c.events}, nil)
		err := keys.Identify(item)
		got := fmt.Sprint(err)
		if err == nil {
			got = item.Lane + " as " + keys.DocumentID(item)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestMistakes(t *testing.T) {
	for i, c := range []struct {
		settings Settings
		want     []string
	}{
		{Settings{Retry: Retry{Initial: time.Minute}}, nil},
		{Settings{Retry: Retry{Max: time.Millisecond}}, nil},
		{Settings{Retry: Retry{Initial: time.Minute, Max: time.Second, Statuses: []int{200}}}, []string{"retry.statuses", "retry.max"}},
		{Settings{KeyField: "a", KeyHeader: "b", Concurrency: -1}, []string{"key_header", "concurrency"}},
		{Settings{KeySubjectToken: -2}, []string{"key_subject_token"}},
	} {
		var got []string
		c.settings.Check(&config.Flow{}, 4, func(key, _ string, _ ...any) { got = append(got, key) })
		if !slices.Equal(got, c.want) {
			t.Errorf("case %d: mistakes under %v, want %v", i, got, c.want)
		}
	}
}

func TestTheNarrowestNameWins(t *testing.T) {
	names := Names{"users": "table", "a.b": "exact", "a.*": "star", "a.>": "rest", "*.b.c": "late", "sales.*": "schema"}
	for want, m := range map[string]connector.Message{
		"table":  {Collection: "public.users", Subject: "a.b"},
		"schema": {Collection: "sales.orders"},
		"exact":  {Subject: "a.b"},
		"star":   {Subject: "a.c"},
		"rest":   {Subject: "a.b.c"},
		"late":   {Subject: "x.b.c"},
		"routed": {Subject: "a.b", Route: &connector.Route{Name: "routed"}},
		"":       {Subject: "other"},
	} {
		if got, err := names.Chooser("index").Choose(&m); got != want || (err != nil) != (want == "") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	names[Everything] = "all"
	if got, _ := names.Chooser("index").Choose(&connector.Message{Subject: "other"}); got != "all" {
		t.Errorf("the rest went to %q", got)
	}
}

func TestAnIDNamesItsTableOnlyWhereTablesMeet(t *testing.T) {
	names := Names{"own": "own", "a": "pair", "b": "pair", "sales.*": "sales", Everything: "rest"}
	for _, c := range []struct {
		settings    Settings
		many        bool
		table, want string
	}{
		{Settings{}, true, "public.own", "7"},
		{Settings{}, true, "public.a", "public.a:7"},
		{Settings{}, true, "sales.orders", "sales.orders:7"},
		{Settings{}, true, "public.other", "public.other:7"},
		{Settings{}, false, "public.a", "7"},
		{Settings{KeyWithTable: new(false)}, true, "public.a", "7"},
		{Settings{KeyWithTable: new(true)}, false, "public.own", "public.own:7"},
		{Settings{KeyField: "code"}, true, "public.a", "x"},
		{Settings{KeyField: "code", KeyWithTable: new(true)}, true, "public.a", "public.a:x"},
	} {
		keys := c.settings.Keys(connector.Origin{ManyCollections: c.many}, names.Chooser("index").Shares)
		item := &Item{Message: &connector.Message{Collection: c.table, Key: "7", Data: []byte(`{"code":"x"}`)}}
		if err := keys.Identify(item); err != nil || keys.DocumentID(item) != c.want {
			t.Errorf("%+v: got %q, %v", c, keys.DocumentID(item), err)
		}
	}
}
