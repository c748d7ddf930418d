package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/command/switchover"
)

func addMigrate(c *cli) {
	cmd := c.app.Command("migrate", "Moves an account's streams, buckets and consumers to another cluster")
	cmd.HelpLong(`Copies and verifies every stream, or those that <stream> matches, while the
applications run. Then it asks you to stop them, and makes the copies ready for
use. Exits with 0 only if everything is verified and nothing has used the source
since. If you run it again, it continues from where it stopped.

Examples:

  sr migrate --from nats://old:4222 --to nats://new:4222
  sr migrate 'KV_*' --from nats://old:4222 --to nats://new:4222 --yes`)
	var flows flowFlags
	flows.addForReplicas(cmd)
	cmd.Flag("rate-limit", "Limit each stream to this many messages (500) or bytes (10MB) a second").PlaceHolder("RATE").StringVar(&flows.rateLimit)
	settle := settleFlag(cmd, "How long the source must be idle, with no publish or ack")
	yes := cmd.Flag("yes", "Do not ask; switch as soon as the source has been idle for --settle").Short('y').UnNegatableBool()
	asJSON := jsonFlag(cmd)

	c.handle(cmd, func(ctx context.Context) error {
		run := migration{cli: c, asks: !*yes, asJSON: *asJSON}
		plan, err := run.migrate(ctx, &flows, *settle)
		if ctx.Err() != nil {
			err = errors.New("interrupted; run the command again to go on")
		}
		if plan == nil {
			plan = &switchover.Migration{Promotion: &switchover.Promotion{Replicas: []*switchover.Outcome{}}, Findings: []migrate.Finding{}}
		}
		if *asJSON {
			return errors.Join(err, printJSON(struct {
				outcome
				*switchover.Migration
			}{outcomeOf(err, true), plan}))
		}
		if err == nil {
			fmt.Printf("All is verified and promoted, after a pause of %.1fs. Start the applications on the target.\n", plan.PauseSeconds)
		}
		return err
	})
}

// migration is the terminal's side of one.
type migration struct {
	*cli
	asks, asJSON bool
	job          *switchover.Job
	hideProgress func()
	// toldAt is when the user last heard why the promotion has not begun.
	toldAt time.Time
}

func (m *migration) migrate(ctx context.Context, flows *flowFlags, settle time.Duration) (*switchover.Migration, error) {
	flows.flow.Stream = cmp.Or(flows.flow.Stream, "*")
	if flows.flow.SourceURL == "" || flows.flow.TargetURL == "" {
		return nil, errors.New("give --from URL and --to URL")
	}
	cfg, err := flows.config()
	if err != nil {
		return nil, err
	}
	m.job = m.switchoverJob(cfg, settle)
	defer m.job.Close()

	m.hideProgress = showStages(m.job.Progress)
	plan, err := m.job.PlanMigration(ctx)
	m.hideProgress()
	if plan != nil && !m.asJSON {
		printFindings(plan.Findings)
		printOutcomes(plan.Replicas)
	}
	switch {
	case err != nil:
		return plan, err
	case m.asks && hasNoInput():
		return plan, errors.New("nothing was changed, since there is nobody to ask; give --yes to promote once the source is quiet")
	}

	m.hideProgress = showStages(m.job.Progress)
	err = plan.Apply(ctx, m.ask, m.waiting)
	m.hideProgress()
	if !m.asJSON {
		fmt.Println()
		printOutcomes(plan.Replicas)
	}
	return plan, err
}

// hasNoInput reports whether standard input is closed, or is a device such as /dev/null.
func hasNoInput() bool {
	info, err := os.Stdin.Stat()
	return err != nil || info.Mode()&os.ModeCharDevice != 0 && !term.IsTerminal(int(os.Stdin.Fd()))
}

func (m *migration) ask(ctx context.Context) error {
	m.hideProgress()
	if !m.asks {
		fmt.Fprintln(os.Stderr, "The replicas are verified. They are promoted once the applications have stopped.")
		return nil
	}
	fmt.Fprintln(os.Stderr, "The replicas are verified, and are being followed. Stop the applications, then press Enter to promote.")
	answered := make(chan error, 1)
	go func() { answered <- readGoAhead() }() // a read of standard input cannot be interrupted
	select {
	case err := <-answered:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func readGoAhead() error {
	line, err := bufio.NewReader(os.Stdin).ReadString('\n')
	switch answer := strings.ToLower(strings.TrimSpace(line)); {
	case answer == "y", answer == "yes", answer == "" && err == nil:
		return nil
	}
	return errors.New("nothing was promoted; the replicas stay, and running the command again goes on from them")
}

func (m *migration) waiting(why error) {
	const interval = 5 * time.Second
	if time.Since(m.toldAt) >= interval {
		m.toldAt = time.Now()
		fmt.Fprintln(os.Stderr, oneLine("Waiting: "+why.Error()))
	}
}
