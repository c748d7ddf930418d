package replicator_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/replicator"
)

func TestAPatternFailsOnlyForItsOwnStreamsThatAreDown(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	_, err := site.Conn.Subscribe("scripted.STREAM.LIST", func(m *nats.Msg) {
		_ = m.Respond([]byte(`{"total":3,"streams":[{"config":{"name":"ORDERS_EU"}}],"missing":["LOGS","ORDERS_US"]}`))
	})
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	cfg := &config.Config{Name: "EAST", Streams: []config.Flow{{Stream: "ORDERS_*", SourceURL: site.URL() + "?api_prefix=scripted", TargetURL: site.URL()}}}

	flows, err := replicator.Flows(t.Context(), cfg)
	if len(flows) != 1 || err == nil || !strings.HasSuffix(err.Error(), "no leader: ORDERS_US") {
		t.Errorf("got %d flows, %v", len(flows), err)
	}
	cfg.Streams[0].Exclude = []string{"ORDERS_US"}
	if flows, err := replicator.Flows(t.Context(), cfg); len(flows) != 1 || err != nil {
		t.Errorf("with that stream excluded, got %d flows, %v", len(flows), err)
	}
}
