package monitor

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
)

// scrapeLog logs the faults of a scrape. It leaves out failed writes: a scraper
// that has given up knows so, and would cause a line for each of the metrics.
type scrapeLog struct{ log *slog.Logger }

func (s scrapeLog) Println(parts ...any) {
	for _, part := range parts {
		err, _ := part.(error)
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "write" {
			return
		}
	}
	s.log.Warn(strings.TrimSpace(fmt.Sprintln(parts...)))
}
