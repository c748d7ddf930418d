package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/streamreplicator/sr/internal/nats/natsurl"
	"github.com/streamreplicator/sr/replicator"
)

const (
	statusTimeout = 10 * time.Second
	// maxStatusBytes is room for about 100,000 flows.
	maxStatusBytes = 64 << 20
)

func addStatus(c *cli) {
	cmd := c.app.Command("status", "Shows the state, leader, rate, lag and last error of a running node's flows")
	address := cmd.Arg("url", "The node's monitor: a URL, HOST:PORT or a port on this machine").Default("localhost:8080").String()
	asJSON := cmd.Flag("json", "Print JSON").UnNegatableBool()

	c.handle(cmd, func(ctx context.Context) error {
		page, err := statusURL(*address)
		if err != nil {
			return err
		}
		status, err := fetchStatus(ctx, page)
		if err != nil {
			return fmt.Errorf("%s: %w", natsurl.Redact(page.String()), err)
		}
		if *asJSON {
			return printJSON(status)
		}
		return printStatus(os.Stdout, status, time.Now())
	})
}

// statusURL completes the address of a monitor, or of its status page.
func statusURL(address string) (*url.URL, error) {
	if _, err := strconv.ParseUint(strings.TrimPrefix(address, ":"), 10, 16); err == nil {
		address = "localhost:" + strings.TrimPrefix(address, ":")
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	page, err := url.Parse(address)
	if err != nil || page.Host == "" || page.Scheme != "http" && page.Scheme != "https" {
		return nil, fmt.Errorf("%s is not the address of a monitor, such as http://localhost:8080", natsurl.Redact(address))
	}
	page.Path = strings.TrimSuffix(strings.TrimRight(page.Path, "/"), "/status") + "/status"
	return page, nil
}

func fetchStatus(ctx context.Context, page *url.URL) (status replicator.Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return status, err
	}
	response, err := http.DefaultClient.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok { // without the URL, which may hold a secret
		return status, fmt.Errorf("%w (is sr running there, with monitor_port set?)", failure.Err)
	} else if err != nil {
		return status, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 200)) // the status says enough without it
		return status, fmt.Errorf("%s: %s", oneLine(response.Status), oneLine(string(reason)))
	}
	err = json.NewDecoder(http.MaxBytesReader(nil, response.Body, maxStatusBytes)).Decode(&status)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return status, fmt.Errorf("the answer is larger than %d MiB", maxStatusBytes>>20)
	} else if err != nil {
		return status, fmt.Errorf("the answer is not the status of sr: %w", err)
	}
	if status.Flows == nil {
		return status, errors.New("the answer is not the status of sr")
	}
	return status, nil
}

func printStatus(out io.Writer, status replicator.Status, now time.Time) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(status.Flows) == 0 {
		fmt.Fprintf(table, "%s on %s has no flows\n", oneLine(status.Site), oneLine(status.Host))
		return table.Flush()
	}
	fmt.Fprintf(table, "%s on %s\n\nSTREAM\tFLOW\tSTATE\tLEADER\tRATE\tLAG\tCOPIED\tLAST ERROR\n", oneLine(status.Site), oneLine(status.Host))
	var problems strings.Builder
	for _, f := range status.Flows {
		state, lag, lastError := string(f.State), strconv.FormatUint(f.LagMessages, 10), f.LastError
		if f.Unready != "" {
			state += ", not ready"
			fmt.Fprintf(&problems, "\nflow %s of %s is not ready: %s", oneLine(f.Name), oneLine(f.Stream), oneLine(f.Unready))
		}
		for _, setting := range slices.Sorted(maps.Keys(f.Differences)) {
			fmt.Fprintf(&problems, "\nthe target of flow %s of %s differs: %s", oneLine(f.Name), oneLine(f.Stream), oneLine(f.Differences[setting]))
		}
		if age := time.Duration(f.LagSeconds * float64(time.Second)).Round(time.Second); age > 0 {
			lag += fmt.Sprintf(" (%v)", age)
		}
		if !f.LastErrorTime.IsZero() {
			lastError = humanize.RelTime(f.LastErrorTime, now, "ago", "from now") + ": " + lastError
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.1f/s\t%s\t%d\t%s\n", oneLine(f.Stream), oneLine(f.Name), oneLine(state),
			cmp.Or(oneLine(f.Leader), "-"), f.Rate, lag, f.Copied, cmp.Or(oneLine(lastError), "-"))
	}
	if problems.Len() > 0 {
		fmt.Fprintln(table, problems.String())
	}
	return table.Flush()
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
