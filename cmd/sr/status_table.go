package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/streamreplicator/sr/replicator"
)

const unknownFigure = "unknown"

// printFleet gives the verdict and the notices first, since a long table is read from its top.
func printFleet(out io.Writer, site string, fleet *replicator.Fleet, now time.Time) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s: %s\nnodes: %s\n", oneLine(site), oneLine(fleet.Verdict), nodeList(fleet.Nodes))
	for _, notice := range fleet.Notices {
		if notice.Node != "" {
			notice.Text = notice.Node + ": " + notice.Text
		}
		fmt.Fprintln(table, "notice:", oneLine(notice.Text))
	}
	if len(fleet.Flows) == 0 {
		fmt.Fprintln(table, "\nthere are no flows")
		return table.Flush()
	}

	fmt.Fprintln(table, "\nSTREAM\tFLOW\tSTATE\tLEADER\tRATE\tLAG\tCOPIED\tMISSED\tSET ASIDE\tLAST ERROR")
	var remarks []string
	for i := range fleet.Flows {
		f := &fleet.Flows[i]
		cells := slices.Concat([]string{f.Stream, f.Name, string(f.State), leaderCell(f)}, figureCells(f), []string{errorCell(f, now)})
		for i := range cells {
			cells[i] = cmp.Or(oneLine(cells[i]), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
		remarks = append(remarks, remarksOn(f)...)
	}
	if len(remarks) > 0 {
		fmt.Fprintln(table)
	}
	for _, remark := range remarks {
		fmt.Fprintln(table, oneLine(remark))
	}
	return table.Flush()
}

func nodeList(nodes []replicator.Node) string {
	var names []string
	for _, node := range nodes {
		switch name := oneLine(node.Name); {
		case node.Self:
			names = append(names, name+" (this one)")
		case node.Live:
			names = append(names, name)
		default:
			names = append(names, name+" (silent)")
		}
	}
	return strings.Join(names, ", ")
}

func leaderCell(f *replicator.FleetFlow) string {
	if f.Unseen != "" {
		return f.Leader
	}
	return f.Node
}

// figureCells gives the rate, the lag, and the messages that were copied, missed and set aside.
func figureCells(f *replicator.FleetFlow) []string {
	if f.Unseen != "" {
		return slices.Repeat([]string{unknownFigure}, 5)
	}
	lag := strconv.FormatUint(f.LagMessages, 10)
	if f.LagUnknown {
		lag = unknownFigure
	} else if age := wholeSeconds(f.LagSeconds); age > 0 {
		lag += fmt.Sprintf(" (%v)", age)
	}
	if f.LagBytes > 0 {
		lag += ", " + humanize.IBytes(f.LagBytes) + " retained"
	}
	return []string{fmt.Sprintf("%.1f/s", f.Rate), lag, fmt.Sprint(f.Copied), fmt.Sprint(f.Missed), fmt.Sprint(f.DeadLetters)}
}

func errorCell(f *replicator.FleetFlow, now time.Time) string {
	if f.LastError == "" {
		return ""
	}
	when := humanize.RelTime(f.LastErrorTime, now, "ago", "from now")
	switch {
	case f.Recovered:
		when += ", since recovered"
	case f.RetryInSeconds > 0:
		when += fmt.Sprintf(", next try in %v", wholeSeconds(math.Ceil(f.RetryInSeconds)))
	case f.State == replicator.Retrying, f.State == replicator.Stalled:
		when += ", trying again now"
	}
	return when + ": " + f.LastError
}

// remarksOn gives what the table has no column for.
func remarksOn(f *replicator.FleetFlow) (remarks []string) {
	flow := fmt.Sprintf("flow %s of %s", f.Name, f.Stream)
	if f.Unready != "" {
		remarks = append(remarks, flow+" is not ready: "+f.Unready)
	}
	if f.Unseen != "" {
		return append(remarks, flow+" is out of sight: "+f.Unseen)
	}
	if f.Replica && f.ConsumersAt.IsZero() {
		remarks = append(remarks, "the consumers of "+flow+" have not been followed yet")
	} else if f.Replica {
		remarks = append(remarks, fmt.Sprintf("the consumers of %s are as they were %v ago", flow, wholeSeconds(f.ConsumersAgeSeconds)))
	}
	for _, setting := range slices.Sorted(maps.Keys(f.Differences)) {
		remarks = append(remarks, "the target of "+flow+" differs: "+f.Differences[setting])
	}
	return remarks
}

func wholeSeconds(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Second)
}

// oneLine keeps text that came from elsewhere from driving the terminal or breaking a table.
func oneLine(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text))
}
