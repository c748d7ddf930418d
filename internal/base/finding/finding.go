// Package finding words the results of a [connector.Checker].
package finding

import (
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/streamreplicator/sr/connector"
)

// Count gives "1 message" or "2 messages".
func Count[N int | int64 | uint64](count N, noun string) string {
	return fmt.Sprintf("%d %s", count, english.PluralWord(int(count), noun, ""))
}

// OK is a thing that works.
func OK(what, format string, args ...any) connector.Finding {
	return connector.Finding{What: what, Severity: connector.OK, Detail: fmt.Sprintf(format, args...)}
}

// Warning is a thing that works, and may not do what the operator expects.
func Warning(what, detail, remedy string) connector.Finding {
	return connector.Finding{What: what, Severity: connector.Warning, Detail: detail, Remedy: remedy}
}

// Failure is a thing that would stop the flow. The remedy is "" if err gives it.
func Failure(what string, err error, remedy string) connector.Finding {
	return connector.Finding{What: what, Severity: connector.Failure, Detail: err.Error(), Remedy: remedy}
}
