package elastic_test

import (
	"context"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector/elastic"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
	"github.com/streamreplicator/sr/replicator"
)

func TestTheExampleMapsOneMessageToTwoActions(t *testing.T) {
	t.Parallel()
	source, search := natstest.Server(t), targettest.NewSearch(t, nil, nil)
	source.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.*"}})
	source.Publish("orders.acme", nil, []byte(`{"total":5}`))

	settings := &elastic.Settings{Index: elastic.Indices{">": "orders"}}
	settings.Concurrency = 1
	cfg := &config.Config{Name: "EAST", Streams: []config.Flow{{Stream: "ORDERS", SourceURL: source.URL(), TargetURL: search.URL, TargetSettings: settings}}}
	r, err := replicator.New(cfg, replicator.Options{
		Once:  &replicator.Once{},
		Hooks: func(config.Flow) replicator.Hooks { return replicator.Hooks{Map: orderAndCustomer} },
	})
	natstest.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), natstest.Patience)
	defer cancel()
	natstest.Must(t, r.Run(ctx))

	actions := slices.Concat(search.Requests()...)
	update := targettest.Action{Kind: "update", Index: "customers", ID: "acme", Body: `{"doc_as_upsert":true,"doc":{"has_ordered":true}}`}
	if len(actions) != 2 || actions[0].Index != "orders" || actions[0].Version == 0 || actions[1] != update {
		t.Errorf("the actions are %+v", actions)
	}
}
