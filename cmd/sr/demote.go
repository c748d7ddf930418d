package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/command/switchover"
)

func addDemote(c *cli) {
	cmd := c.app.Command("demote", "Turns an old primary into a replica of the new one")
	cmd.HelpLong(`The old primary is the flow's target (--to). The command saves the messages
that only it has, DELETES its streams, and fills them again from the source.
Prints its plan, and changes nothing unless you give --yes.

Examples:

  sr demote --config back.yaml --save stranded.jsonl --yes
  sr demote ORDERS --from nats://new:4222 --to nats://old:4222 --save stranded.jsonl`)
	var flows flowFlags
	flows.addForReplicas(cmd)
	flows.addConfig(cmd)
	path := cmd.Flag("save", "Append the messages that only the old primary has to this file").PlaceHolder("FILE").Required().String()
	settle := settleFlag(cmd, "How long the old primary must be idle, with no publish")
	yes := cmd.Flag("yes", "Carry out the plan").Short('y').UnNegatableBool()
	asJSON := jsonFlag(cmd)

	c.handle(cmd, func(ctx context.Context) error {
		plan, err := c.demote(ctx, &flows, *settle, *path, *yes)
		if plan == nil {
			plan = &switchover.Demotion{Streams: []*switchover.Outcome{}}
		}
		if *asJSON {
			return errors.Join(err, printJSON(struct {
				outcome
				*switchover.Demotion
			}{outcomeOf(err, true), plan}))
		}
		if changes := printOutcomes(plan.Streams); changes > 0 && !*yes {
			fmt.Println(nothingChanged)
		}
		if slices.ContainsFunc(plan.Streams, func(o *switchover.Outcome) bool { return o.Done && o.Saved > 0 }) {
			fmt.Println(oneLine("To send the saved messages to the new primary, run this with the same --config, or --from and --to: sr admin dead-letters replay --saved " + *path))
		}
		if *yes && err == nil {
			fmt.Println("To keep the replicas up to date, start sr replicate, or reload it if it is running.")
		}
		return err
	})
}

func (c *cli) demote(ctx context.Context, flows *flowFlags, settle time.Duration, path string, act bool) (*switchover.Demotion, error) {
	cfg, err := flows.config()
	if err != nil {
		return nil, err
	}
	cfg.Streams = slices.DeleteFunc(cfg.Streams, func(f config.Flow) bool { return !f.Replica })
	if len(cfg.Streams) == 0 {
		return nil, errors.New("no flow has replica: true")
	}
	job := c.switchoverJob(cfg, settle)
	defer job.Close()
	defer showStages(job.Progress)()
	plan, err := job.PlanDemotion(ctx)
	switch {
	case err != nil:
		return nil, err
	case act:
		return plan, plan.Apply(ctx, path)
	}
	return plan, plan.Err()
}
