package connectortest

import (
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
)

// TargetMistake is a flow that must not load.
type TargetMistake struct {
	URL string
	// Settings are lines of YAML, and Want is text that the error holds.
	Settings, Want string
}

// ExpectTargetMistakes requires each error, and that none quotes the secret "hush".
func ExpectTargetMistakes(t *testing.T, c config.Connector, mistakes []TargetMistake) {
	t.Helper()
	for _, m := range mistakes {
		_, err := config.Parse("test.yaml", TargetConfig(m.URL, strings.Split(m.Settings, "\n")...), c)
		if err == nil || !strings.Contains(err.Error(), m.Want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s with %q: got %v, want %q", m.URL, m.Settings, err, m.Want)
		}
	}
}
