package e2e

import (
	"strings"
	"testing"
)

func TestVersionGoesToStandardOutput(t *testing.T) {
	t.Parallel()
	sr := start(t, "--version")
	if status := sr.Wait(); status != 0 || strings.TrimSpace(sr.Stdout()) == "" {
		t.Errorf("exit status %d and version %q", status, sr.Stdout())
	}
}
