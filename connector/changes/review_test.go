package changes

import (
	"testing"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestAReviewKnowsWhichChangesAreStillTheNewest(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{Channels: []string{"eu", "asia"}})
	want := map[string]connector.Recency{
		"same%41": connector.Newest, "edited": connector.Superseded, "deleted": connector.Superseded,
		"still deleted": connector.Newest, "made again": connector.Superseded,
		"edited elsewhere": connector.Newest, "moved back": connector.Superseded,
	}
	for id := range want {
		g.put(id, "eu")
	}
	g.write(gatewayDoc{id: "still deleted", deleted: true})
	g.write(gatewayDoc{id: "made again", deleted: true})
	g.put("edited elsewhere", "hr")
	g.put("moved back", "hr")
	msgs := s.drain()

	g.put("edited", "eu")
	g.write(gatewayDoc{id: "deleted", deleted: true})
	g.put("made again", "eu")
	g.put("edited elsewhere", "hr")
	g.put("moved back", "asia")
	recencies, err := s.source().Review(t.Context(), msgs)
	natstest.Must(t, err)
	if len(msgs) != len(want) {
		t.Fatalf("%d changes of %d documents", len(msgs), len(want))
	}
	for i, m := range msgs {
		if recencies[i] != want[m.Key] {
			t.Errorf("%s has the recency %d, want %d", m.Key, recencies[i], want[m.Key])
		}
	}
}
