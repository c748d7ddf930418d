package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/internal/command/migrate"
)

func addCutover(c *cli) {
	cmd := c.app.Command("cutover", "Makes the source's durable consumers on the target, where they left off")
	cmd.HelpLong(`Prints its plan, and acts only with --yes. Stop the applications first.

Examples:

  sr cutover ORDERS --from nats://old:4222 --to nats://new:4222
  sr cutover --config sr.yaml --yes`)
	var flows flowFlags
	flows.add(cmd)
	only := cmd.Flag("consumer", "Only this consumer; may be repeated").PlaceHolder("NAME").Strings()
	yes := cmd.Flag("yes", "Carry the plan out").Short('y').UnNegatableBool()
	asJSON := jsonFlag(cmd)

	c.handle(cmd, func(ctx context.Context) error {
		plan, err := c.cutover(ctx, &flows, *only, *yes)
		if !*asJSON {
			printPlan(plan, *yes, err)
			return err
		}
		return errors.Join(err, printJSON(struct {
			outcome
			Consumers []*migrate.Step `json:"consumers"`
		}{outcomeOf(err, true), append([]*migrate.Step{}, plan...)}))
	})
}

func (c *cli) cutover(ctx context.Context, flows *flowFlags, only []string, act bool) ([]*migrate.Step, error) {
	job, err := flows.job(c.terminalLogger(slog.LevelWarn))
	if err != nil {
		return nil, err
	}
	defer job.Close()
	defer showProgress("steps", job.Progress)()
	plan, err := job.PlanCutover(ctx, only)
	switch {
	case err != nil:
		return nil, err
	case slices.ContainsFunc(plan, func(s *migrate.Step) bool { return s.Action == migrate.Refuse }):
		return plan, errors.New("refused; nothing was changed")
	case act:
		return plan, job.ApplyCutover(ctx, plan)
	}
	return plan, nil
}

func printPlan(plan []*migrate.Step, acted bool, failure error) {
	changes := 0
	for _, s := range plan {
		line := fmt.Sprintf("%-7s %s of %s, at source sequence %d", s.Action, s.Consumer, s.Stream, s.SourceSeq)
		if s.Changes() || s.Action == migrate.Keep {
			line += fmt.Sprintf(": goes on at sequence %d of %s", s.TargetSeq, s.TargetStream)
			if len(s.Filters) > 0 {
				line += ", filtered by " + strings.Join(s.Filters, ", ")
			}
		}
		if s.Done {
			line += " (done)"
		}
		fmt.Println(oneLine(line))
		for _, note := range s.Notes {
			fmt.Println("       ", oneLine(note))
		}
		if s.Changes() {
			changes++
		}
	}
	switch {
	case failure != nil:
	case changes == 0:
		fmt.Println("Nothing to do.")
	case !acted:
		fmt.Println("Nothing was changed. Run again with --yes to carry this out.")
	}
}
