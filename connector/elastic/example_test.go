package elastic_test

import (
	"context"
	"log"
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/elastic"
	"github.com/streamreplicator/sr/replicator"
)

// Each order is indexed, and also noted in its customer's document.
func Example() {
	cfg, err := config.Load("sr.yaml", elastic.Connector())
	if err != nil {
		log.Fatal(err)
	}
	r, err := replicator.New(cfg, replicator.Options{
		Hooks: func(config.Flow) replicator.Hooks { return replicator.Hooks{Map: orderAndCustomer} },
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := r.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func orderAndCustomer(order connector.Message) []connector.Message {
	return []connector.Message{order, {
		Op:    connector.Update,
		Data:  []byte(`{"has_ordered":true}`),
		Route: &connector.Route{Name: "customers", ID: strings.TrimPrefix(order.Subject, "orders.")},
	}}
}
