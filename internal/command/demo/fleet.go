package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/streamreplicator/sr/advisor"
	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/replicator"
)

const (
	reportsStream = "REPORTS"
	nodes         = 20

	reportInterval = 200 * time.Millisecond
	sampleInterval = 10 * time.Second
	warnAfter      = 1500 * time.Millisecond
	// In each cycle the last node is silent from silentFrom to silentUntil.
	cycle, silentFrom, silentUntil = 20 * time.Second, 300 * time.Millisecond, 6 * time.Second
)

func (d *demo) samplingFlow() config.Flow {
	return config.Flow{
		Stream: reportsStream, SourceURL: d.source.url(), TargetURL: d.target.url(),
		InspectField: "sender", InspectDuration: sampleInterval, WarnDuration: warnAfter,
		Advisory: &config.Advisory{Subject: "advice.%s.%v"},
	}
}

// publishReports has a made-up fleet report until ctx ends.
func publishReports(ctx context.Context, source *site) error {
	for round, tick := time.Duration(0), time.Tick(reportInterval); ; round += reportInterval {
		reporting := nodes
		if at := round % cycle; at >= silentFrom && at < silentUntil {
			reporting--
		}
		for n := 1; n <= reporting; n++ {
			report := fmt.Appendf(nil, `{"sender":"node%d","load":%.2f}`, n, 4*rand.Float64())
			if _, err := source.js.Publish(context.WithoutCancel(ctx), fmt.Sprint("reports.node", n), report); err != nil {
				return fmt.Errorf("publishing a report: %w", err)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}

// describeAdvisory returns "" for a new sender, of which there are too many to show.
func describeAdvisory(body []byte) string {
	a, err := advisor.Parse(body)
	if err != nil || a.Event == idtrack.New.String() {
		return ""
	}
	return fmt.Sprintf("Advisory: %s of %q, after %.0fs of silence", a.Event, a.Value, a.Age)
}

func samplingProgress(flow replicator.FlowStatus) string {
	return fmt.Sprintf("sampled %s of %s", humanize.Comma(int64(flow.Copied)), humanize.Comma(int64(flow.Copied+flow.Skipped)))
}
