package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/postgres"
)

func addDropSlot(c *cli) {
	cmd := c.admin.Command("drop-slot", "Drops a retired PostgreSQL flow's slot and publication, and with them its unread changes")
	path := configFlag(cmd)
	name := cmd.Arg("flow", "The flow's stream or name, or STREAM/NAME").Required().String()
	dryRun := cmd.Flag("dry-run", "Only say what would be dropped").UnNegatableBool()

	c.handle(cmd, func(ctx context.Context) error {
		cfg, err := config.Load(*path, connectors()...)
		if err != nil {
			return err
		}
		flow, settings, err := postgresFlow(cfg, *name)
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

// postgresFlow finds the one flow from PostgreSQL that name stands for.
func postgresFlow(cfg *config.Config, name string) (found config.Flow, settings *postgres.Settings, err error) {
	var all, matching []string
	for _, flow := range cfg.Streams {
		s, fromPostgres := flow.SourceSettings.(*postgres.Settings)
		if !fromPostgres {
			continue
		}
		full := flow.Stream + "/" + flow.Name
		if all = append(all, full); slices.Contains([]string{flow.Stream, flow.Name, full}, name) {
			found, settings, matching = flow, s, append(matching, full)
		}
	}
	switch {
	case len(all) == 0:
		err = errors.New("the configuration has no flow from PostgreSQL; the retired flow must still be in the file that is given")
	case len(matching) == 0:
		err = fmt.Errorf("no flow from PostgreSQL is called %s; there are %s", name, strings.Join(all, ", "))
	case len(matching) > 1:
		err = fmt.Errorf("%s stands for several flows; name one of %s", name, strings.Join(matching, ", "))
	}
	return found, settings, err
}
