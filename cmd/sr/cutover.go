package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/command/switchover"
)

func addCutover(c *cli) {
	cmd := c.app.Command("cutover", "Prepares the target for the applications: promotes a replica, or moves the consumers to an ordinary copy")
	cmd.HelpLong(`Prints its plan, and changes nothing unless you give --yes. Stop the
applications first. Stop ordinary flows too; a replica's flow can keep running.

Examples:

  sr cutover ORDERS --from nats://old:4222 --to nats://new:4222
  sr cutover --config sr.yaml --yes
  sr cutover --config sr.yaml --yes --force
  sr cutover --config sr.yaml --yes --streams-only`)
	run := cutover{cli: c}
	run.flows.add(cmd)
	cmd.Flag("consumer", "Move only this consumer, and change no stream; may be repeated").PlaceHolder("NAME").StringsVar(&run.options.Only)
	cmd.Flag("consumers-only", "Move the consumers, and change no stream; the flows can keep running").UnNegatableBoolVar(&run.options.ConsumersOnly)
	cmd.Flag("streams-only", "Only give the streams their source's settings; works while the source is down").UnNegatableBoolVar(&run.options.StreamsOnly)
	cmd.Flag("assume-stopped", "Skip the check that no flow is writing to the streams").UnNegatableBoolVar(&run.options.AssumeStopped)
	run.settle = settleFlag(cmd, "How long a replica's source must be idle, with no publish or ack")
	cmd.Flag("force", "Promote a replica even if its source is lost, one of its servers is down, or messages kept by follow_deletes: false would be dropped").UnNegatableBoolVar(&run.force)
	cmd.Flag("yes", "Carry out the plan").Short('y').UnNegatableBoolVar(&run.act)
	asJSON := jsonFlag(cmd)

	c.handle(cmd, func(ctx context.Context) error {
		plan := cutoverPlan{&migrate.Cutover{Consumers: []*migrate.Step{}, Streams: []*migrate.Handover{}}, &switchover.Promotion{Replicas: []*switchover.Outcome{}}}
		err := run.run(ctx, &plan)
		if !*asJSON {
			printPlan(plan, run.act, err)
			return err
		}
		return errors.Join(err, printJSON(struct {
			outcome
			cutoverPlan
		}{outcomeOf(err, true), plan}))
	})
}

// cutover is one run of the command.
type cutover struct {
	*cli
	flows      flowFlags
	options    migrate.CutoverOptions
	settle     *time.Duration
	force, act bool
}

// cutoverPlan has a part for the ordinary flows, and one for the replicas.
type cutoverPlan struct {
	*migrate.Cutover
	*switchover.Promotion
}

func (c *cutover) run(ctx context.Context, plan *cutoverPlan) error {
	consumersOnly := c.options.ConsumersOnly || len(c.options.Only) > 0
	if c.options.StreamsOnly && consumersOnly {
		return errors.New("--streams-only moves no consumer; leave out --consumer and --consumers-only")
	}
	cfg, err := c.flows.config()
	if err != nil {
		return err
	}
	if err := c.recognizeReplica(ctx, cfg); err != nil {
		return err
	}
	replicas, copies := *cfg, *cfg
	replicas.Streams = slices.DeleteFunc(slices.Clone(cfg.Streams), func(f config.Flow) bool { return !f.Replica })
	copies.Streams = slices.DeleteFunc(slices.Clone(cfg.Streams), func(f config.Flow) bool {
		return f.Replica || f.SourceSettings != nil || f.TargetSettings != nil
	})
	if len(replicas.Streams) == 0 {
		return c.moveConsumers(ctx, cfg, plan)
	}
	if c.options.StreamsOnly || consumersOnly {
		return errors.New("a replica is promoted whole; leave out --consumer, --consumers-only and --streams-only, or name a flow that is not a replica's")
	}
	// If the replicas cannot be promoted, the applications are not moving.
	if err := c.promote(ctx, &replicas, plan); err != nil || len(copies.Streams) == 0 {
		return err
	}
	return c.moveConsumers(ctx, &copies, plan)
}

// recognizeReplica spares the user --replica where the target shows that it is one.
func (c *cutover) recognizeReplica(ctx context.Context, cfg *config.Config) error {
	flow := &cfg.Streams[0]
	if c.flows.path != "" || flow.Replica {
		return nil
	}
	job := c.switchoverJob(cfg, 0)
	defer job.Close()
	if is, _ := job.HasReplica(ctx, flow); !is { // the cutover itself reports a target that fails
		return nil
	}
	flow.Replica = true
	return inTermsOfFlags(cfg.Validate())
}

func (c *cutover) promote(ctx context.Context, cfg *config.Config, plan *cutoverPlan) error {
	job := c.switchoverJob(cfg, *c.settle)
	defer job.Close()
	defer showStages(job.Progress)()
	promotion, err := job.PlanPromotion(ctx, c.force)
	if promotion != nil {
		plan.Promotion = promotion
	}
	switch {
	case err != nil:
		return err
	case c.act:
		return promotion.Apply(ctx)
	}
	promotion.WarnIfBusy()
	return promotion.Err()
}

func (c *cutover) moveConsumers(ctx context.Context, cfg *config.Config, plan *cutoverPlan) error {
	job := c.flows.jobFor(cfg, c.terminalLogger(slog.LevelWarn))
	defer job.Close()
	defer showProgress("steps", job.Progress)()
	moves, err := job.PlanCutover(ctx, c.options)
	if err != nil {
		return err
	}
	plan.Cutover = moves
	if c.act {
		job.ApplyCutover(ctx, moves)
	}
	return moves.Err()
}

func printPlan(plan cutoverPlan, acted bool, failure error) {
	changes, waiting, unlike := printOutcomes(plan.Replicas), 0, 0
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
		fmt.Println(nothingChanged)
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
