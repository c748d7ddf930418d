package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/advisor"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// advisorySearch is sr admin advisories.
type advisorySearch struct {
	adminConnection
	stream, value string
	since         time.Duration
	follow, json  bool

	log      *slog.Logger
	start    time.Time
	printing sync.Mutex
}

// storedAdvisory is an advisory, and where it was found.
type storedAdvisory struct {
	advisor.Advisory
	Stream  string `json:"stream"`
	Subject string `json:"subject"`
}

func addAdminAdvisories(c *cli) {
	var a advisorySearch
	cmd := c.admin.Command("advisories", "Lists the advisories in a stream").Alias("adv")
	cmd.Arg("stream", "The stream that stores advisories").Required().StringVar(&a.stream)
	cmd.Arg("value", "List only the advisories about this sender").StringVar(&a.value)
	cmd.Flag("since", "List the advisories stored within this time; 0 lists all").Default("1m").DurationVar(&a.since)
	cmd.Flag("follow", "Keep listing new advisories").Short('f').BoolVar(&a.follow)
	cmd.Flag("json", "Print a JSON object on each line").BoolVar(&a.json)
	a.addFlags(cmd)
	c.handle(cmd, func(ctx context.Context) error { return a.run(ctx, os.Stdout, c.terminalLogger(slog.LevelWarn)) })
}

func (a *advisorySearch) run(ctx context.Context, out io.Writer, log *slog.Logger) error {
	a.log, a.start = log, time.Now().Add(-a.since)
	sites, err := a.connect(ctx, log)
	if err != nil {
		return err
	}
	defer closeAll(sites)

	var found []storedAdvisory
	last := map[*natsconn.Reconnecting]uint64{} // of each site that has the stream
	for _, site := range sites {
		sequence, err := a.read(ctx, site, 0, false, func(match storedAdvisory) error {
			found = append(found, match)
			return nil
		})
		if err == nil {
			last[site] = sequence
		} else if !jsapi.Is(err, jsapi.StreamNotFound) {
			return fmt.Errorf("read stream %s: %w", a.stream, err)
		}
	}
	if len(last) == 0 {
		return fmt.Errorf("read stream %s: stream not found", a.stream)
	}
	slices.SortStableFunc(found, func(x, y storedAdvisory) int { return cmp.Compare(x.Timestamp, y.Timestamp) })
	if len(found) == 0 && !a.follow && !a.json {
		fmt.Fprintln(out, "No advisories matched")
	}
	if err := a.print(out, found); err != nil || !a.follow {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for site, sequence := range last {
		group.Go(func() error { return a.tail(ctx, site, sequence, out) })
	}
	return group.Wait()
}

// tail prints what comes after a sequence, through any outage, until ctx ends or printing fails.
func (a *advisorySearch) tail(ctx context.Context, site *natsconn.Reconnecting, after uint64, out io.Writer) (printErr error) {
	for printErr == nil && ctx.Err() == nil {
		var err error
		after, err = a.read(ctx, site, after, true, func(match storedAdvisory) error {
			printErr = a.print(out, []storedAdvisory{match})
			return printErr
		})
		a.log.Debug("reading advisories again", "error", err)
		_ = backoff.Sleep(ctx, 250*time.Millisecond)
	}
	return printErr
}

// read hands over the matches after a sequence, or from --since after 0, and returns the last sequence read.
func (a *advisorySearch) read(ctx context.Context, site *natsconn.Reconnecting, after uint64, endless bool, take func(storedAdvisory) error) (uint64, error) {
	conn, err := site.Current()
	if err != nil {
		return after, err
	}
	defer conn.Release()
	stream := jsapi.Stream{Conn: conn, Name: a.stream}
	info, err := stream.Info(ctx)
	if err != nil {
		return after, err
	}
	if info.State.LastSeq < after {
		after = 0 // it was recreated
	}
	selected := connector.Range{From: after + 1}
	if after == 0 && a.since > 0 {
		selected.Since = a.start
	}
	// A busy stream has no end, so a listing stops at what was there when it began.
	last := info.State.LastSeq
	if endless {
		last = streamread.Endless
	} else if info.State.Msgs == 0 {
		return last, nil
	}
	err = streamread.Read(ctx, stream, selected, last, func(m *connector.Message) error {
		after = m.Position.Seq
		advisory, err := advisor.Parse(m.Data)
		if err != nil {
			a.log.Warn("passed over a message that is not an advisory", "sequence", after, "error", err)
			return nil
		}
		if a.value != "" && advisory.Value != a.value {
			return nil
		}
		return take(storedAdvisory{advisory, a.stream, m.Subject})
	})
	return after, err
}

func (a *advisorySearch) print(w io.Writer, advisories []storedAdvisory) error {
	a.printing.Lock()
	defer a.printing.Unlock()
	out := bufio.NewWriter(w)
	for _, s := range advisories {
		if a.json {
			_ = json.NewEncoder(out).Encode(s) // Flush has the error
			continue
		}
		at := time.Unix(s.Timestamp, 0)
		fmt.Fprintf(out, "[%s] %s %s seen %v earlier on %s\n",
			at.Format(time.DateTime), printable(s.Event), printable(s.Value), at.Sub(time.Unix(s.Seen, 0)), printable(s.Replicator))
	}
	return out.Flush()
}
