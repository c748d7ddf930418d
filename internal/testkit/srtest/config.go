package srtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// File writes text to a new temporary file, and returns its path.
func File(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	natstest.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Config is the text of a site's configuration. Top-level keys may be appended to it.
func Config(site string, flows ...string) string {
	return fmt.Sprintf("name: %s\nstreams:\n%s", site, strings.Join(flows, ""))
}

// Flow is one entry for [Config]. Each setting is a line, such as "start_at_end: true".
func Flow(stream, sourceURL, targetURL string, settings ...string) string {
	text := fmt.Sprintf("  - stream: %q\n    source_url: %q\n    target_url: %q\n", stream, sourceURL, targetURL)
	for _, setting := range settings {
		text += "    " + setting + "\n"
	}
	return text
}
