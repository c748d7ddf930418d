package main

import (
	"github.com/choria-io/fisk"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector/changes"
	"github.com/streamreplicator/sr/connector/couchbase"
	"github.com/streamreplicator/sr/connector/elastic"
	"github.com/streamreplicator/sr/connector/kafka"
	"github.com/streamreplicator/sr/connector/postgres"
	"github.com/streamreplicator/sr/connector/webhook"
)

// connectors lists the protocols that this program links, besides NATS.
func connectors() []config.Connector {
	return []config.Connector{
		changes.Connector(),
		couchbase.Connector(),
		postgres.Connector(),
		webhook.Connector(),
		elastic.Connector(),
		kafka.Connector(),
	}
}

// configFlag adds --config to cmd.
func configFlag(cmd *fisk.CmdClause) *string {
	return cmd.Flag("config", "The configuration file").PlaceHolder("FILE").Required().String()
}
