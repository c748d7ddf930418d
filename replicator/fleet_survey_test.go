package replicator

import (
	"testing"

	"github.com/streamreplicator/sr/config"
)

func TestAPatternThatMatchesNothingIsNotOutOfSight(t *testing.T) {
	cfg := &config.Config{Streams: []config.Flow{{Name: "EAST", Stream: "LOGS_*"}, {Name: "EAST", Stream: "AUDIT_*"}}}
	empty := &discovery{template: cfg.Streams[0], looked: true}
	expected := expectedFlows(cfg, []sighting{{bulletin: bulletin{Notices: []string{empty.notice()}}}})
	if len(expected) != 1 || expected[0].Stream != "AUDIT_*" {
		t.Errorf("the rows are %+v", expected)
	}
}
