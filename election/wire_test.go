package election

import (
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestKeysAreThoseOfTheOldTool(t *testing.T) {
	for got, want := range map[string]string{
		FlowKey("EAST", "ORDERS"): "SR_EAST_ORDERS",
		HeartbeatKey("east.eu"):   "SR_east.eu_HB",
		FlowKey("a b", "c*"):      "SR_a=20b_c=2A",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzEscape(f *testing.F) {
	for _, seed := range []string{"", "a.b", ".a..b.", "a >", presencePrefix + "x", "é"} {
		f.Add(seed)
	}
	valid := regexp.MustCompile(`^[-/_=a-zA-Z0-9]+(\.[-/_=a-zA-Z0-9]+)*$`)
	f.Fuzz(func(t *testing.T, key string) {
		got := escape(key)
		kept := valid.MatchString(key) && !strings.HasPrefix(key, presencePrefix)
		if !valid.MatchString(got) || strings.HasPrefix(got, presencePrefix) || escape(got) != got || kept != (got == key) {
			t.Errorf("%q gives %q", key, got)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add("node 7", []byte(`{"host":"a","lease":1,"sent":2,"wants":"AAAAAQ=="}`))
	f.Add("node x", []byte(`{"lease":0}`))
	f.Fuzz(func(t *testing.T, header string, data []byte) {
		msg := &nats.Msg{Header: nats.Header{holderHeader: {header}}, Data: data}
		if h := decodeHolder(msg); !h.taken || decodeHolder(h.encode("writer")) != h {
			t.Errorf("holder %+v", h)
		}
		if b, err := decodeBeat(data); err == nil && (b.Lease <= 0 || len(digestSet(b.Wants)) > len(b.Wants)/digestSize) {
			t.Errorf("beat %+v", b)
		}
	})
}
