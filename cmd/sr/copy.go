package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/replicator"
)

func addCopy(c *cli) {
	cmd := c.app.Command("copy", "Copies what the source has now, and exits")
	cmd.HelpLong(`If you run it again, it continues from where it stopped.

Examples:

  sr copy ORDERS --from nats://old:4222 --to nats://new:4222
  sr copy KV_A --target-stream KV_B --from nats://old:4222 --to nats://new:4222
  sr copy --config sr.yaml`)
	var flows flowFlags
	flows.add(cmd)
	cmd.Flag("rate-limit", "Limit each flow to this many messages (500) or bytes (10MB) a second").PlaceHolder("RATE").StringVar(&flows.rateLimit)
	cmd.Flag("replicas", "The num_replicas of a new target stream; by default the source's").PlaceHolder("N").IntVar(&flows.flow.TargetReplicas)
	move := cmd.Flag("move", "If the source is a work queue, remove each message once it is copied").UnNegatableBool()
	dryRun := cmd.Flag("dry-run", "Log what would be copied, but change nothing").UnNegatableBool()
	asJSON := jsonFlag(cmd)

	c.handle(cmd, func(ctx context.Context) error {
		log := c.terminalLogger(slog.LevelWarn)
		if *dryRun {
			log = c.terminalLogger(slog.LevelInfo)
		}
		result := copyResult{DryRun: *dryRun, Flows: []copiedFlow{}}
		err := result.run(ctx, &flows, replicator.Options{Logger: log, DryRun: *dryRun, Once: &replicator.Once{Move: *move, Transient: flows.path == ""}})
		if ctx.Err() != nil {
			err = errors.New("interrupted; run the command again to go on")
		}
		result.outcome = outcomeOf(err, true)
		if !*asJSON {
			result.print()
			return err
		}
		return errors.Join(err, printJSON(result))
	})
}

type copyResult struct {
	outcome
	DryRun  bool         `json:"dry_run,omitempty"`
	Copied  uint64       `json:"copied"`
	Seconds float64      `json:"seconds"`
	Flows   []copiedFlow `json:"flows"`
}

type copiedFlow struct {
	migrate.Name
	Copied      uint64 `json:"copied"`
	CopiedBytes uint64 `json:"copied_bytes"`
	Skipped     uint64 `json:"skipped"`
	Missed      uint64 `json:"missed"`
	DeadLetters uint64 `json:"dead_letters"`
}

func (c *copyResult) run(ctx context.Context, flows *flowFlags, opts replicator.Options) error {
	job, err := flows.job(opts.Logger)
	if err != nil {
		return err
	}
	defer job.Close()
	began := time.Now()
	if err := job.PrepareCopy(ctx, opts.Once.Move); err != nil {
		return err
	}
	r, err := replicator.New(job.Config, opts)
	if err != nil {
		return err
	}
	stop := showProgress("messages", func() (done, total uint64) {
		for _, f := range r.Status().Flows {
			handled := f.Copied + f.Skipped + f.DeadLetters
			done, total = done+handled, total+handled+f.LagMessages
		}
		return done, total
	})
	err = runUntilStopped(ctx, opts.Logger, r.Run)
	stop()

	c.Seconds = time.Since(began).Seconds()
	for _, f := range r.Status().Flows {
		c.Copied += f.Copied
		c.Flows = append(c.Flows, copiedFlow{migrate.Name{Stream: f.Stream, Flow: f.Name}, f.Copied, f.CopiedBytes, f.Skipped, f.Missed, f.DeadLetters})
	}
	if err == nil && len(c.Flows) == 0 {
		return errors.New("no stream matches; a pattern takes a work queue only for a replica")
	}
	return err
}

func (c *copyResult) print() {
	verb := "copied"
	if c.DryRun {
		verb = "would copy"
	}
	for _, f := range c.Flows {
		line := fmt.Sprintf("%s: %s %s (%s) in %.1fs", f.Name, verb, finding.Count(f.Copied, "message"), humanize.Bytes(f.CopiedBytes), c.Seconds)
		if f.Skipped > 0 {
			line += fmt.Sprintf(", skipped %d", f.Skipped)
		}
		if f.DeadLetters > 0 {
			line += fmt.Sprintf(", set %d aside as dead letters", f.DeadLetters)
		}
		if f.Missed > 0 {
			line += fmt.Sprintf("; the source's retention had removed %d", f.Missed)
		}
		fmt.Println(oneLine(line))
	}
}
