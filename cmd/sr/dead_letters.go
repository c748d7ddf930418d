package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/choria-io/fisk"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
)

func addDeadLetters(c *cli) {
	group := c.admin.Command("dead-letters", "Lists and replays the messages that targets have refused")
	list := group.Command("list", "Lists dead letters, oldest first")
	list.HelpLong(`With --json it prints whole letters, bodies included.

Examples:

  sr admin dead-letters list --config sr.yaml
  sr admin dead-letters list ORDERS --config sr.yaml --json`)
	c.handleLetters(list, listLetters)

	replay := group.Command("replay", "Sends dead letters to their targets again")
	replay.HelpLong(`The flow can keep running. A letter is skipped if its key has since changed in
the source. Exits with 1 if a target refuses a letter again, or if the source
cannot tell whether a letter is outdated.

Examples:

  sr admin dead-letters replay --config sr.yaml
  sr admin dead-letters replay --config sr.yaml --id Zm9vYmE-42-m3k1x9c0`)
	force := replay.Flag("force", "Send a letter even if the source cannot tell whether it is outdated").UnNegatableBool()
	c.handleLetters(replay, func(ctx context.Context, job *migrate.Job, ids []string, asJSON bool) error {
		job.SendUnchecked = *force
		return replayLetters(ctx, job, ids, asJSON)
	})
}

func (c *cli) handleLetters(cmd *fisk.CmdClause, run func(ctx context.Context, job *migrate.Job, ids []string, asJSON bool) error) {
	flows := flowFlags{onlyReplicas: true}
	cmd.Arg("flow", "Only the flows of this stream or name, or STREAM/NAME").StringVar(&flows.flow.Stream)
	flows.addConfig(cmd)
	ids := cmd.Flag("id", "Only this letter; may be repeated").PlaceHolder("ID").Strings()
	saved := cmd.Flag("saved", "Use the messages that sr demote saved in this file; a replay sends them to the new primary").PlaceHolder("FILE").String()
	cmd.Flag("from", "With --saved, the --from that you gave sr demote").PlaceHolder("URL").StringVar(&flows.flow.SourceURL)
	cmd.Flag("to", "With --saved, the --to that you gave sr demote").PlaceHolder("URL").StringVar(&flows.flow.TargetURL)
	asJSON := jsonFlag(cmd)
	c.handle(cmd, func(ctx context.Context) error {
		if flows.path == "" && *saved == "" {
			return errors.New("give --config FILE")
		}
		job, err := flows.job(c.terminalLogger(slog.LevelError))
		if err != nil {
			return err
		}
		defer job.Close()
		if *saved != "" {
			if err := job.UseSavedLetters(ctx, *saved); err != nil {
				return err
			}
		}
		return run(ctx, job, *ids, *asJSON)
	})
}

// listLetters prints each as it comes, since there may be more than memory holds.
func listLetters(ctx context.Context, job *migrate.Job, ids []string, asJSON bool) error {
	count := 0
	err := job.Letters(ctx, ids, func(_ *config.Flow, l deadletter.Letter) error {
		count++
		if !asJSON {
			place := fmt.Sprintf("sequence %d", l.Position.Seq)
			if l.Position.Seq == 0 {
				place = "key " + l.Key
			}
			fmt.Println(oneLine(fmt.Sprintf("[%s] %s  %s/%s %s, %s, %d bytes: %s",
				l.Time.Local().Format(time.DateTime), l.ID, l.Stream, l.Flow, place, l.Subject, len(l.Body), l.Cause)))
			return nil
		}
		line, err := l.MarshalJSON()
		if err != nil {
			return err
		}
		before := ",\n"
		if count == 1 {
			before = "[\n"
		}
		_, err = fmt.Printf("%s%s", before, line)
		return err
	})
	switch {
	case asJSON && count > 0:
		fmt.Println("\n]")
	case asJSON:
		fmt.Println("[]")
	case count == 0 && err == nil:
		fmt.Println("No dead letters.")
	}
	return err
}

func replayLetters(ctx context.Context, job *migrate.Job, ids []string, asJSON bool) error {
	outcomes, counts := []migrate.Outcome{}, map[migrate.Fate]int{}
	stop := showProgress("letters", job.Progress)
	err := job.Replay(ctx, ids, func(o migrate.Outcome) {
		outcomes = append(outcomes, o)
		counts[o.Fate]++
	})
	stop()
	if refused := counts[migrate.Refused]; refused > 0 {
		err = errors.Join(err, fmt.Errorf("the target refused %d letters again", refused))
	}
	if unchecked := counts[migrate.Unchecked]; unchecked > 0 {
		err = errors.Join(err, fmt.Errorf("%d letters were not sent, since they may replace newer values; --force sends them", unchecked))
	}
	if raced := counts[migrate.Raced]; raced > 0 {
		err = errors.Join(err, fmt.Errorf("%d keys changed while their letters were sent; write them again at the source", raced))
	}
	if asJSON {
		return errors.Join(err, printJSON(outcomes))
	}
	for _, o := range outcomes {
		switch o.Fate {
		case migrate.Refused:
			fmt.Println(oneLine(fmt.Sprintf("refused %s on %s: %s", o.ID, o.Subject, o.Cause)))
		case migrate.Superseded:
			fmt.Println(oneLine(fmt.Sprintf("left out %s: there is a newer value on %s", o.ID, o.Subject)))
		case migrate.Derived:
			fmt.Println(oneLine(fmt.Sprintf("left out %s on %s of %s: %s", o.ID, o.Subject, o.Stream, o.Cause)))
		case migrate.Unchecked:
			fmt.Println(oneLine(fmt.Sprintf("not sent %s on %s: %s", o.ID, o.Subject, o.Cause)))
		case migrate.Raced:
			fmt.Println(oneLine(fmt.Sprintf("sent %s on %s while its key changed: the target may hold the older value", o.ID, o.Subject)))
		}
	}
	fmt.Printf("Replayed %d of %d dead letters; %d had been replayed before.\n", counts[migrate.Replayed], len(outcomes), counts[migrate.Already])
	return err
}
