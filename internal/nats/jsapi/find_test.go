package jsapi

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// exchange is a request's expected offset, and its reply.
type exchange struct {
	offset int
	reply  string
}

// scriptedAPI connects to an API that gives these replies, in order.
func scriptedAPI(t *testing.T, script ...exchange) *natsconn.Conn {
	site, pool := natstest.Server(t), natsconn.NewPool("test", nil)
	t.Cleanup(pool.Close)
	_, err := site.Conn.Subscribe("scripted.>", func(m *nats.Msg) {
		var request pageRequest
		if err := json.Unmarshal(m.Data, &request); err != nil || len(script) == 0 || request.Offset != script[0].offset {
			_ = m.Respond(fmt.Appendf(nil, `{"error":{"description":%q}}`, "unexpected request "+string(m.Data)))
			return
		}
		_ = m.Respond([]byte(script[0].reply))
		script = script[1:]
	})
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	conn, err := pool.Get(t.Context(), config.Endpoint{URL: site.URL() + "?api_prefix=scripted"})
	natstest.Must(t, err)
	return conn
}

// listing is a reply that describes the named streams, and has further fields.
func listing(total int, names, more string) string {
	var streams []string
	for name := range strings.FieldsSeq(names) {
		streams = append(streams, fmt.Sprintf(`{"config":{"name":%q}}`, name))
	}
	return fmt.Sprintf(`{"total":%d,"streams":[%s]%s}`, total, strings.Join(streams, ","), more)
}

func TestStreamsLeavesNoneOutInSilence(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script      []exchange
		want, fault string
	}{
		"none":      {[]exchange{{0, listing(0, "", "")}}, "", ""},
		"two pages": {[]exchange{{0, listing(3, "A B", "")}, {2, listing(3, "C", "")}}, "A B C", ""},
		"one has no leader": {
			[]exchange{{0, listing(3, "A", `,"missing":["B"]`)}, {2, listing(3, "C", "")}}, "A C", "no leader: B",
		},
		"one is offline": {
			[]exchange{{0, listing(3, "A", `,"missing":["B"],"offline":{"B":"unsupported"}`)}, {2, listing(3, "C", "")}}, "A C", "no leader: B",
		},
		"one is described though its servers are down": {
			[]exchange{{0, listing(3, "A B", `,"missing":["B"]`)}, {2, listing(3, "C", "")}}, "A B C", "",
		},
		"an early empty page": {[]exchange{{0, listing(3, "A B", "")}, {2, listing(3, "", "")}}, "", "only 2 of 3 streams"},
		"one is deleted between pages": {
			[]exchange{{0, listing(3, "A B", "")}, {2, listing(0, "", "")}, {0, listing(2, "B C", "")}}, "B C", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			streams, err := Streams(t.Context(), scriptedAPI(t, c.script...))
			var got []string
			for _, info := range streams {
				got = append(got, info.Config.Name)
			}
			if !slices.Equal(got, strings.Fields(c.want)) {
				t.Errorf("listed %v, want %s", got, c.want)
			}
			if (err != nil) != (c.fault != "") || err != nil && !strings.HasSuffix(err.Error(), c.fault) {
				t.Errorf("got error %v, want %q", err, c.fault)
			}
		})
	}
}

func TestAStreamThatIsDownIsNotTakenForNone(t *testing.T) {
	t.Parallel()
	conn := scriptedAPI(t, exchange{0, listing(1, "", `,"missing":["DOWN"]`)})
	if info, err := StreamFor(t.Context(), conn, "a"); err == nil || !strings.Contains(err.Error(), "DOWN") {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestAnEmptyReplyIsNoMessage(t *testing.T) {
	t.Parallel()
	stream := Stream{Conn: scriptedAPI(t, exchange{0, `{}`}), Name: "S"}
	if m, err := stream.Last(t.Context(), ""); m != nil || err == nil || !strings.Contains(err.Error(), "neither a message") {
		t.Errorf("got %+v, %v", m, err)
	}
}
