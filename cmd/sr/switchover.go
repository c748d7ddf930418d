package main

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/choria-io/fisk"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/command/switchover"
)

// This file has what cutover, demote and migrate share.

func settleFlag(cmd *fisk.CmdClause, help string) *time.Duration {
	settle := durationFlag(cmd.Flag("settle", fmt.Sprintf("%s; %v by default", help, switchover.DefaultSettle)).PlaceHolder("DURATION"))
	*settle = switchover.DefaultSettle
	return settle
}

// switchoverJob must be closed.
func (c *cli) switchoverJob(cfg *config.Config, settle time.Duration) *switchover.Job {
	return switchover.NewJob(cfg, settle, c.terminalLogger(slog.LevelWarn))
}

// printOutcomes counts the streams that are changed, or are to be.
func printOutcomes(outcomes []*switchover.Outcome) (changes int) {
	for _, o := range outcomes {
		var remarks migrate.Remarks
		remarks.Warnings = o.Warnings
		if o.Error != "" {
			remarks.Notes = append(remarks.Notes, o.Error)
		}
		for _, stranded := range o.Stranded {
			remarks.Notes = append(remarks.Notes, "STRANDED at the source: "+stranded)
		}
		printItem(describeOutcome(o), o.Done, remarks)
		if o.Action != switchover.Keep && o.Action != switchover.Refuse {
			changes++
		}
	}
	return changes
}

func describeOutcome(o *switchover.Outcome) string {
	line := fmt.Sprintf("%-7s stream %s", o.Action, o.Stream)
	holds := fmt.Sprintf("%s up to sequence %d", finding.Count(o.Messages, "message"), o.LastSequence)
	switch o.Action {
	case switchover.Promote:
		return fmt.Sprintf("%s: %s, and %s", line, holds, finding.Count(o.Consumers, "consumer"))
	case switchover.Refill:
		return fmt.Sprintf("%s and promote it: %s, and %s", line, holds, finding.Count(o.Consumers, "consumer"))
	case switchover.Demote:
		return fmt.Sprintf("%s: save the %s that only it has, delete it with its consumers, and fill it with the source's %s", line, finding.Count(o.Saved, "message"), holds)
	case switchover.Keep:
		return line + ": there is nothing to do"
	}
	return line
}

const nothingChanged = "Nothing was changed. Run again with --yes to carry this out."
