package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/command/migrate"
)

// The exit statuses of verify, besides 0.
const (
	streamsDiffer = 1
	couldNotRun   = 2
)

func addVerify(c *cli) {
	cmd := c.app.Command("verify", "Checks that the target has every message that a flow selects")
	cmd.HelpLong(`Compares order, subjects, headers and bodies. Exits with 0 if they match,
1 if they do not, and 2 if it could not tell.

Examples:

  sr verify ORDERS --from nats://old:4222 --to nats://new:4222
  sr verify --config sr.yaml --json`)
	var flows flowFlags
	flows.add(cmd)
	wait := durationFlag(cmd.Flag("wait", "How long to wait for a running flow to catch up further; 3s by default, or 12s for a replica").PlaceHolder("DURATION"))
	*wait = migrate.DefaultWait
	streamsOnly := cmd.Flag("streams-only", "Leave out the flows whose source or target is not JetStream").UnNegatableBool()
	asJSON := jsonFlag(cmd)

	// A mistyped flag must not read as a difference.
	c.app.Terminate(func(status int) {
		if parsed, _ := c.app.ParseContext(os.Args[1:]); status != 0 && parsed != nil && parsed.SelectedCommand == cmd {
			status = couldNotRun
		}
		os.Exit(status)
	})

	c.handle(cmd, func(ctx context.Context) error {
		reports, err := c.verify(ctx, &flows, *wait, *streamsOnly)
		differs := slices.ContainsFunc(reports, func(r migrate.Report) bool { return r.Differs() })
		if *asJSON {
			err = errors.Join(err, printJSON(struct {
				outcome
				Flows []migrate.Report `json:"flows"`
			}{outcomeOf(err, !differs), append([]migrate.Report{}, reports...)}))
		} else {
			for i := range reports {
				printReport(&reports[i])
			}
		}
		switch {
		case err != nil:
			return exitWith(couldNotRun, err)
		case differs:
			return exitWith(streamsDiffer, nil)
		}
		return nil
	})
}

func (c *cli) verify(ctx context.Context, flows *flowFlags, wait time.Duration, streamsOnly bool) ([]migrate.Report, error) {
	job, err := flows.job(c.terminalLogger(slog.LevelWarn))
	if err != nil {
		return nil, err
	}
	defer job.Close()
	defer showProgress("sequences", job.Progress)()
	reports, err := job.Verify(ctx, wait)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(reports, func(r migrate.Report) bool { return r.NotApplicable == "" }) {
		return reports, errors.New("there is no flow from one stream to another to verify")
	}
	for _, r := range reports {
		if r.Error != "" {
			err = errors.Join(err, fmt.Errorf("%s: %s", r.Name, r.Error))
		}
		if r.NotApplicable != "" && !streamsOnly {
			err = errors.Join(err, fmt.Errorf("%s: %s; --streams-only leaves it out", r.Name, r.NotApplicable))
		}
	}
	return reports, err
}

func printReport(r *migrate.Report) {
	say := func(indent, format string, args ...any) { fmt.Println(indent + oneLine(fmt.Sprintf(format, args...))) }
	switch {
	case r.NotApplicable != "":
		say("", "%s: not judged: %s", r.Name, r.NotApplicable)
	case r.Differs():
		say("", "%s: %s DIFFERS: %d missing, %d extra, %d altered, and %d as they should be%s",
			r.Name, r.TargetStream, r.Missing, r.Extra, r.Altered, r.Matched, reservations(r))
	case r.Error == "":
		sequences := ""
		if r.Replica {
			sequences = ", each under the source's sequence"
		}
		say("", "%s: %s matches: %s, up to source sequence %d%s%s", r.Name, r.TargetStream, finding.Count(r.Matched, "message"), r.Through, sequences, reservations(r))
	default:
		say("", "%s: %s is NOT VERIFIED%s", r.Name, r.TargetStream, reservations(r))
	}
	for _, why := range r.Unfit {
		say("  ", "unfit: %s", why)
	}
	for _, d := range r.Differences {
		line := fmt.Sprintf("%s: source sequence %d", d.Kind, d.SourceSeq)
		if d.TargetSeq > 0 {
			line += fmt.Sprintf(", target sequence %d", d.TargetSeq)
		}
		line += ", on " + d.Subject
		if d.Detail != "" {
			line += ": " + d.Detail
		}
		say("  ", "%s", line)
	}
	for _, why := range slices.Sorted(maps.Keys(r.Unjudged)) {
		say("  ", "not judged: %s: %d", why, r.Unjudged[why])
	}
}

// reservations is what a verdict's line must not leave unsaid.
func reservations(r *migrate.Report) (text string) {
	add := func(count uint64, what string) {
		if count > 0 {
			text += fmt.Sprintf("; %d %s", count, what)
		}
	}
	add(r.Dropped, "dropped by the target's limits")
	add(r.Outlived, "kept whose originals were deleted")
	add(r.NotJudged, "not judged")
	return text
}
