package provenance

import (
	"maps"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
)

func TestWhatBecomesOfEachHeader(t *testing.T) {
	all := HeaderRules{KeepMsgID: true, TTL: true, Rollup: true, RollupAll: true}
	for _, c := range []struct {
		rules             HeaderRules
		name, value, want string
	}{
		{all, "x-App", "1", "x-App"},
		{all, "KV-Operation", "DEL", "KV-Operation"},
		{all, "Nats-Marker-Reason", "MaxAge", "Nats-Marker-Reason"},
		{all, "my key", "1", "my%20key"},
		{all, "Nats-Expected-Last-Msg-Id", "1", ""},
		{all, "Nats-Batch-Id", "1", ""},
		{all, "Nats-Trace-Only", "true", ""},
		{all, "Nats-Schedule-Target", "a", InertPrefix + "Nats-Schedule-Target"},
		{all, "Nats-Sequence", "1", InertPrefix + "Nats-Sequence"},
		{all, "Nats-Msg-Id", "1", "Nats-Msg-Id"},
		{HeaderRules{}, "Nats-Msg-Id", "1", MsgIDHeader},
		{all, "Nats-TTL", "1s", "Nats-TTL"},
		{HeaderRules{}, "Nats-TTL", "1s", InertPrefix + "Nats-TTL"},
		{all, "Nats-Rollup", "all", "Nats-Rollup"},
		{HeaderRules{Rollup: true}, "Nats-Rollup", "sub", "Nats-Rollup"},
		{HeaderRules{Rollup: true}, "Nats-Rollup", "ALL", InertPrefix + "Nats-Rollup"},
		{HeaderRules{}, "Nats-Rollup", "sub", InertPrefix + "Nats-Rollup"},
	} {
		got, want := connector.Header{}, connector.Header{c.want: {c.value}}
		delete(want, "")
		if c.rules.Translate(got, connector.Header{c.name: {c.value}}); !maps.EqualFunc(got, want, slices.Equal) {
			t.Errorf("%+v made %v of %s: %s, want %v", c.rules, got, c.name, c.value, want)
		}
	}
}

func TestAnyTranslatedHeaderCanBeSentAndIsSizedRight(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.StringMatching(`[a-z]{0,5}`), 1, 3)
		src := rapid.MapOfN(rapid.StringN(1, 8, -1), values, 1, 5).Draw(t, "header")
		dst := connector.Header{}
		HeaderRules{}.Translate(dst, src)
		// nats.go gives no size to headers that it would refuse.
		if got, want := WireSize(dst), (&nats.Msg{Header: nats.Header(dst)}).Size(); got != want {
			t.Fatalf("%q takes %d bytes, and nats.go says %d", dst, got, want)
		}
	})
}
