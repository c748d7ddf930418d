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
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/command/migrate"
)

func addCheck(c *cli) {
	cmd := c.app.Command("check", "Validates a configuration, and tests its logins, permissions and limits")
	cmd.HelpLong(`Changes nothing. Exits with 1 if anything fails, and with 0 if there are only
warnings.

Examples:

  sr check --config sr.yaml
  sr check --config sr.yaml --offline`)
	path := configFlag(cmd)
	offline := cmd.Flag("offline", "Only validate the file, and connect nowhere").UnNegatableBool()
	asJSON := jsonFlag(cmd)

	c.handle(cmd, func(ctx context.Context) error {
		found := c.check(ctx, *path, *offline)
		failed := slices.ContainsFunc(found, func(f migrate.Finding) bool { return f.Severity == connector.Failure })
		var err error
		if *asJSON {
			err = printJSON(struct {
				OK       bool              `json:"ok"`
				Findings []migrate.Finding `json:"findings"`
			}{!failed, found})
		} else {
			printFindings(found)
		}
		if failed {
			return exitWith(1, err)
		}
		return err
	})
}

func (c *cli) check(ctx context.Context, path string, offline bool) []migrate.Finding {
	const what = "configuration"
	cfg, err := config.Load(path, connectors()...)
	if err != nil {
		var found []migrate.Finding
		for mistake := range strings.Lines(err.Error()) {
			found = append(found, migrate.About(migrate.Name{}, finding.Failure(what, errors.New(strings.TrimSpace(mistake)), ""))...)
		}
		return found
	}
	found := migrate.About(migrate.Name{}, finding.OK(what, "%s is valid", path))
	job := migrate.NewJob(cfg, c.terminalLogger(slog.LevelError))
	defer job.Close()
	if offline {
		return append(found, job.CheckOffline()...)
	}
	defer showProgress("flows", job.Progress)()
	return append(found, job.Check(ctx)...)
}

func printFindings(found []migrate.Finding) {
	labels := map[connector.Severity]string{connector.OK: "ok", connector.Warning: "WARN", connector.Failure: "FAIL"}
	for _, f := range found {
		line := f.What + ": " + f.Detail
		if f.Stream != "" {
			line = f.Stream + "/" + f.Flow + ": " + line
		}
		if f.Remedy != "" {
			line += ". Remedy: " + f.Remedy
		}
		fmt.Printf("%-4s  %s\n", labels[f.Severity], oneLine(line))
	}
}
