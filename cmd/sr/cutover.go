package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/streamreplicator/sr/internal/command/migrate"
)

func addCutover(c *cli) {
	cmd := c.app.Command("cutover", "Moves the durable consumers to the target, and hands the stream over to its applications")
	cmd.HelpLong(`Prints its plan, and acts only with --yes. Stop the applications and the flows first.

Examples:

  sr cutover ORDERS --from nats://old:4222 --to nats://new:4222
  sr cutover --config sr.yaml --yes
  sr cutover --config sr.yaml --yes --streams-only`)
	var flows flowFlags
	flows.add(cmd)
	var options migrate.CutoverOptions
	cmd.Flag("consumer", "Only this consumer, and no stream; may be repeated").PlaceHolder("NAME").StringsVar(&options.Only)
	cmd.Flag("streams-only", "Only hand the streams over, without asking the source").UnNegatableBoolVar(&options.StreamsOnly)
	cmd.Flag("assume-stopped", "Hand the streams over without looking whether a flow is writing").UnNegatableBoolVar(&options.AssumeStopped)
	yes := cmd.Flag("yes", "Carry the plan out").Short('y').UnNegatableBool()
	asJSON := jsonFlag(cmd)

	c.handle(cmd, func(ctx context.Context) error {
		plan, err := c.cutover(ctx, &flows, options, *yes)
		if plan == nil {
			plan = &migrate.Cutover{Consumers: []*migrate.Step{}, Streams: []*migrate.Handover{}}
		}
		if !*asJSON {
			printPlan(plan, *yes, err)
			return err
		}
		return errors.Join(err, printJSON(struct {
			outcome
			*migrate.Cutover
		}{outcomeOf(err, true), plan}))
	})
}

func (c *cli) cutover(ctx context.Context, flows *flowFlags, options migrate.CutoverOptions, act bool) (*migrate.Cutover, error) {
	if options.StreamsOnly && len(options.Only) > 0 {
		return nil, errors.New("--streams-only moves no consumer; leave out --consumer")
	}
	job, err := flows.job(c.terminalLogger(slog.LevelWarn))
	if err != nil {
		return nil, err
	}
	defer job.Close()
	defer showProgress("steps", job.Progress)()
	plan, err := job.PlanCutover(ctx, options)
	if err != nil {
		return nil, err
	}
	if act {
		job.ApplyCutover(ctx, plan)
	}
	return plan, plan.Err()
}

func printPlan(plan *migrate.Cutover, acted bool, failure error) {
	changes, waiting, unlike := 0, 0, 0
	for _, s := range plan.Consumers {
		printItem(describeStep(s), s.Done, s.Remarks)
		if s.Changes() {
			changes++
		}
	}
	for _, h := range plan.Streams {
		printItem(describeHandover(h), h.Done, h.Remarks)
		switch h.Action {
		case migrate.HandOver:
			changes++
		case migrate.Wait:
			waiting++
		}
		if len(h.Warnings) > 0 {
			unlike++
		}
	}
	if unlike > 0 {
		fmt.Printf("%d of %d streams have warnings. An application that declares one may be refused (10058).\n", unlike, len(plan.Streams))
	}
	switch {
	case changes > 0 && !acted:
		fmt.Println("Nothing was changed. Run again with --yes to carry this out.")
	case failure != nil:
	case waiting > 0:
		fmt.Printf("%d of %d streams are not handed over yet.\n", waiting, len(plan.Streams))
	case changes == 0:
		fmt.Println("Nothing to do.")
	}
}

func describeStep(s *migrate.Step) string {
	line := fmt.Sprintf("%-7s %s of %s, at source sequence %d", s.Action, s.Consumer, s.Stream, s.SourceSeq)
	if !s.Changes() && s.Action != migrate.Keep {
		return line
	}
	line += fmt.Sprintf(": goes on at sequence %d of %s", s.TargetSeq, s.TargetStream)
	if len(s.Filters) > 0 {
		line += ", filtered by " + strings.Join(s.Filters, ", ")
	}
	return line
}

func describeHandover(h *migrate.Handover) string {
	line := fmt.Sprintf("%-7s stream %s", h.Action, h.TargetStream)
	switch {
	case h.Action == migrate.HandOver && len(h.Settings) == 0: // it has failed
	case h.Action == migrate.HandOver && h.Writing == migrate.NoFlow:
		return line + ", to which no flow is writing: changes " + strings.Join(h.Settings, ", ")
	case h.Action == migrate.HandOver:
		return line + ": changes " + strings.Join(h.Settings, ", ")
	case h.Action == migrate.Keep && h.Writing == migrate.SomeFlow:
		return line + ": there is nothing to hand over, and a flow is writing to it"
	case h.Action == migrate.Keep:
		return line + ": there is nothing to hand over"
	}
	return line + " is not handed over"
}

func printItem(line string, done bool, remarks migrate.Remarks) {
	if done {
		line += " (done)"
	}
	fmt.Println(oneLine(line))
	for _, note := range remarks.Notes {
		fmt.Println("       ", oneLine(note))
	}
	for _, warning := range remarks.Warnings {
		fmt.Println("        warning:", oneLine(warning))
	}
}
