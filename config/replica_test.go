package config_test

import (
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
)

func TestAReplicaTakesNoSettingThatWouldMakeItDiffer(t *testing.T) {
	const flow = "  - stream: ORDERS\n    source_url: nats://east\n    target_url: nats://west\n"
	parse := func(flows string) (*config.Config, error) {
		return config.Parse("sr.yaml", []byte("name: EAST\nstreams:\n"+flows))
	}
	for setting, want := range map[string]string{
		"filter_subject: a.b":        "every message",
		"start_sequence: 7":          "every message",
		"max_age: 1h":                "every message",
		"inspect_header: Sender":     "every message",
		"dead_letter: {file: a}":     "every message",
		"target_subject_prefix: e":   "subjects",
		"target_stream: OTHER":       "name",
		"target_max_age: 1h":         "settings",
		"target_retention: interest": "settings",
	} {
		_, err := parse(flow + "    replica: true\n    " + setting + "\n")
		key, _, _ := strings.Cut(setting, ":")
		if err == nil || !strings.Contains(err.Error(), key) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a mistake that names it and says %q", setting, err, want)
		}
	}

	if _, err := parse(flow + "    follow_deletes: false\n"); err == nil {
		t.Error("follow_deletes passed without replica")
	}
	if _, err := parse(flow + "    replica: true\n" + flow + "    replica: true\n    name: OTHER\n"); err == nil {
		t.Error("two flows may write one replica")
	}
	cfg, err := parse(flow + "    replica: true\n    follow_deletes: false\n    target_replicas: 3\n    rate_limit: 500\n")
	if err != nil || !cfg.Streams[0].KeepsDeleted() || cfg.Validate() != nil {
		t.Errorf("got %+v, %v", cfg, err)
	}
}
