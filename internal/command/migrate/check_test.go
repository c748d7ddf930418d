package migrate

import (
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
)

func TestPlannedStreamsMustNotShareSubjects(t *testing.T) {
	flow := func(name, url, stream string) config.Flow {
		return config.Flow{Name: name, Stream: "S", TargetURL: url, TargetStream: stream}
	}
	flows := []config.Flow{
		flow("first", "nats://hub", "A"), flow("same_stream", "nats://hub", "A"), flow("elsewhere", "nats://other", "B"),
		flow("apart", "nats://hub", "C"), flow("clashing", "nats://hub", "D"),
	}
	found := checkPlans(flows, [][]string{{"a.>"}, {"a.x"}, {"a.>"}, {"ab.>"}, {"d", "a.y"}})
	if len(found) != 1 || found[0].Flow != "clashing" || !strings.Contains(found[0].Detail, "stream A") {
		t.Errorf("found %+v", found)
	}
}
