package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/postgres"
)

func addDropSlot(c *cli) {
	cmd := c.admin.Command("drop-slot", "Drops a retired PostgreSQL flow's replication slot and publication; changes that it has not read are lost")
	path := configFlag(cmd)
	name := cmd.Arg("flow", "The flow's stream or name, or STREAM/NAME").Required().String()
	dryRun := cmd.Flag("dry-run", "Only say what would be dropped").UnNegatableBool()

	c.handle(cmd, func(ctx context.Context) error {
		if *name == "" { // an unset shell variable must not stand for the only flow
			return errors.New("name the flow whose slot is to be dropped")
		}
		cfg, err := loadFlows(*path, *name)
		if err != nil {
			return err
		}
		flow, settings, err := postgresFlow(cfg.Streams)
		if err != nil {
			return err
		}
		dropped, err := settings.Drop(ctx, connector.Env{
			Site: cfg.Name, StateStore: cfg.StateStore, Flow: flow, Logger: c.terminalLogger(slog.LevelWarn), DryRun: *dryRun,
		})
		verb := "Dropped"
		if *dryRun {
			verb = "Would drop"
		}
		for _, what := range dropped {
			fmt.Println(verb, what)
		}
		if err == nil && len(dropped) == 0 {
			fmt.Println("The flow has nothing on the server to drop")
		}
		return err
	})
}

// postgresFlow finds the only flow from PostgreSQL.
func postgresFlow(flows []config.Flow) (found config.Flow, settings *postgres.Settings, err error) {
	var names []string
	for _, flow := range flows {
		if s, fromPostgres := flow.SourceSettings.(*postgres.Settings); fromPostgres {
			found, settings, names = flow, s, append(names, flow.Stream+"/"+flow.Name)
		}
	}
	switch {
	case len(names) == 0:
		err = errors.New("that flow does not read from PostgreSQL")
	case len(names) > 1:
		err = fmt.Errorf("that stands for several flows; name one of %s", strings.Join(names, ", "))
	}
	return found, settings, err
}
