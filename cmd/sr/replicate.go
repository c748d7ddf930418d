package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/replicator"
)

// stopLimit keeps the promise to exit within five seconds of a signal. The replicator gives up sooner.
const stopLimit = 4700 * time.Millisecond

func addReplicate(c *cli) {
	cmd := c.app.Command("replicate", "Runs the flows of a configuration until it is stopped").Default()
	path := configFlag(cmd)
	dryRun := cmd.Flag("dry-run", "Read the sources and log what would be copied, but change nothing").UnNegatableBool()

	c.handle(cmd, func(ctx context.Context) error {
		cfg, err := config.Load(*path, connectors()...)
		if err != nil {
			return err
		}
		log, err := c.configuredLogger(cfg)
		if err != nil {
			return err
		}
		r, err := replicator.New(cfg, replicator.Options{Logger: log, DryRun: *dryRun})
		if err != nil {
			return err
		}
		log.Info("started", "version", buildVersion(), "site", cfg.Name, "config", *path, "flows", len(cfg.Streams))
		return runUntilStopped(ctx, log, r.Run)
	})
}

// runUntilStopped calls run, and waits for it no longer than stopLimit after ctx has ended.
func runUntilStopped(ctx context.Context, log *slog.Logger, run func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}

	log.Info("stopping")
	select {
	case err := <-done:
		return err
	case <-time.After(stopLimit):
		log.Warn("gave up waiting for the flows; the next start finds out where they stand")
		return nil
	}
}
