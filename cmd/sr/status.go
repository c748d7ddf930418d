package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/command/monitor"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
	"github.com/streamreplicator/sr/replicator"
)

const (
	defaultMonitor = "localhost:8080"
	statusTimeout  = 10 * time.Second
	// maxStatusBytes is room for about 50,000 flows.
	maxStatusBytes = 64 << 20
)

func addStatus(c *cli) {
	cmd := c.app.Command("status", "Shows the nodes of a fleet, and each flow's state, leader, rate, lag and last error")
	address := cmd.Arg("url", "The monitor_port of any node: a URL, HOST:PORT, or a port on this machine (default: "+defaultMonitor+")").String()
	path := cmd.Flag("config", "Get the status over NATS from the nodes that run this file; needs no monitor_port").PlaceHolder("FILE").String()
	asJSON := cmd.Flag("json", "Print JSON").UnNegatableBool()

	c.handle(cmd, func(ctx context.Context) (err error) {
		var report monitor.Report
		switch {
		case *path != "" && *address != "":
			return errors.New("give a monitor's address or --config, not both")
		case *path != "":
			report, err = surveyFleet(ctx, *path)
		default:
			report, err = askMonitor(ctx, cmp.Or(*address, defaultMonitor))
		}
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(report)
		}
		return printFleet(os.Stdout, report.Site, report.Fleet, time.Now())
	})
}

// surveyFleet gives the report of a node that has no flows of its own.
func surveyFleet(ctx context.Context, path string) (monitor.Report, error) {
	cfg, err := config.Load(path, connectors()...)
	if err != nil {
		return monitor.Report{}, err
	}
	fleet, err := replicator.Survey(ctx, cfg)
	return monitor.Report{Status: replicator.Status{Site: cfg.Name, Flows: []replicator.FlowStatus{}}, Fleet: &fleet}, err
}

func askMonitor(ctx context.Context, address string) (monitor.Report, error) {
	page, err := statusURL(address)
	if err != nil {
		return monitor.Report{}, err
	}
	report, err := fetchStatus(ctx, page)
	if err != nil {
		return report, fmt.Errorf("%s: %w", natsurl.Redact(page.String()), err)
	}
	if report.Fleet == nil {
		report.Fleet = new(report.Alone())
	}
	return report, nil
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

func fetchStatus(ctx context.Context, page *url.URL) (status monitor.Report, err error) {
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
	answer, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxStatusBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return status, fmt.Errorf("the answer is larger than %d MiB", maxStatusBytes>>20)
	} else if err != nil {
		return status, fmt.Errorf("reading the answer: %w", err)
	}
	if err := json.Unmarshal(answer, &status); err != nil {
		return status, fmt.Errorf("the answer is not the status of sr: %w", err)
	}
	if status.Flows == nil {
		return status, errors.New("the answer is not the status of sr")
	}
	return status, nil
}
