package provenance

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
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
		{all, "my key", "1", "my key"},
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
		want := ""
		if c.want != "" {
			want = string(block(c.want + ": " + c.value))
		}
		e := Encoder{Headers: c.rules, SizeLimit: 1 << 20}
		_, err := e.Begin(stored(block(c.name+": "+c.value)), func(block []byte) []byte { return block })
		if got, _ := e.Finish(); err != nil || string(got) != want {
			t.Errorf("%+v made %q and %v of %s: %s, want %q", c.rules, got, err, c.name, c.value, want)
		}
	}
}

func TestACopyKeepsEveryLineAndFitsOrIsRefused(t *testing.T) {
	names := NewNames("EAST", "P1", "ORDERS")
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOfN(rapid.StringMatching(`[a-c :\t\n]{0,8}`), 1, 5).Draw(t, "lines")
		padding := rapid.OneOf(rapid.Just(0), rapid.IntRange(65_300, 65_500)).Draw(t, "padding")
		original := block(append(lines, "Pad:"+strings.Repeat("x", padding))...)
		m := &connector.Message{RawHeader: original, Data: make([]byte, rapid.IntRange(0, 300).Draw(t, "body")), Position: connector.Position{Seq: 1}}
		e := Encoder{SizeLimit: rapid.OneOf(rapid.IntRange(0, 500), rapid.Just(1<<20)).Draw(t, "limit")}

		bare, err := e.Begin(m, func(block []byte) []byte {
			return names.AppendHeaders(block, m, Sending{SourceID: "aaaaaaa", BatchID: "batch00"})
		})
		fits := len(original)+len(m.Data) <= e.SizeLimit && len(original) <= 65_535
		if fits != (err == nil) {
			t.Fatalf("fits is %v, and the error %v", fits, err)
		}
		if !fits {
			return
		}
		e.Add("Nats-Msg-Id", []byte("id"))
		got, body := e.Finish()
		switch {
		case len(got)+len(body) > e.SizeLimit, len(got) > 65_535:
			t.Fatalf("the copy takes %d and %d bytes", len(got), len(body))
		case !bytes.HasPrefix(got, original[:len(original)-2]) || !header.Framed(got):
			t.Fatalf("%q became %q", original, got)
		case bare != (names.CopyOf(stored(got)) == nil), bare && !names.MayBeBare(m, e.SizeLimit):
			t.Fatalf("bare is %v for %q", bare, got)
		}
	})
}

func TestABlockThatCannotBeAddedToIsRefused(t *testing.T) {
	for _, raw := range []string{"NATS/1.0\r\nA: b\r\n", "HTTP/1.1\r\nA: b\r\n\r\n", "NATS/1.0\nA: b\n\n"} {
		e := Encoder{SizeLimit: 1 << 20}
		if _, err := e.Begin(stored([]byte(raw)), func(block []byte) []byte { return block }); err == nil {
			t.Errorf("%q was taken", raw)
		}
	}
}
