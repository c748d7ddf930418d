package changes

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/streamreplicator/sr/connector/connectortest"
)

func TestADocumentThatLeavesTheFlowsChannelsIsRemovedThoughTheUserCanReadIt(t *testing.T) {
	t.Parallel()
	bothWays(t, func(t *testing.T, settings Settings) {
		settings.Channels = []string{"eu", "asia"}
		g, s := gatewayScene(t, "syncgateway", settings)
		g.put("hired", "eu")
		g.put("moved", "eu")
		g.put("last", "asia")
		s.drain()

		g.compound = true
		g.put("hired", "hr")
		g.put("moved", "asia", "hr")
		g.put("last", "hr")
		s.expect(s.drain(), "hired removed", "moved", "last removed")
	})
}

func TestAPageThatIsCutShortRemovesNothing(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{Channels: []string{"eu", "asia"}})
	g.put("moved", "eu")
	g.put("moved", "asia")
	var cut atomic.Bool
	g.interceptWith(func(w http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("channels") != "asia" || cut.Swap(true) {
			return false
		}
		_, _ = io.WriteString(w, `{"results":[],"last_seq":"1"}`)
		return true
	})
	s.expect(s.drain(), "moved")
}

func TestARevisionThatIsGoneIsNotReplacedByOneOutsideTheChannels(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{Channels: []string{"eu", "asia"}, IncludeDocs: new(false)})
	g.put("hired", "eu")
	g.interceptWith(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("rev") == "1-abc" {
			g.put("hired", "hr")
		}
		return false
	})
	s.expect(s.open().Take(1), "hired removed")
}

func TestAChannelThatIsLostAndGrantedAgain(t *testing.T) {
	t.Parallel()
	for _, settings := range []Settings{{Feed: continuous}, {Feed: longpoll, IncludeDocs: new(false), PageSize: 1}, {Feed: webSocket}} {
		t.Run(settings.Feed, func(t *testing.T) {
			t.Parallel()
			g, s := gatewayScene(t, "syncgateway", settings)
			g.put("one", "eu")
			g.put("two", "eu")
			g.put("kept", "asia", "eu")
			source := s.source()
			source.heartbeat = shortHeartbeat
			r := connectortest.OpenSource(t, source)
			all := r.Take(3)
			for range 2 {
				g.setAccess("eu", false)
				lost := r.Take(2)
				s.expect(lost, "one removed", "two removed")
				g.setAccess("eu", true)
				back := r.Take(2)
				s.expect(back, "one", "two")
				all = append(append(all, lost...), back...)
			}
			seen := map[string]bool{}
			for _, m := range all {
				if seen[m.ID] {
					t.Errorf("a stream would drop %s as a repeat", m.Data)
				}
				seen[m.ID] = true
			}
		})
	}
}

func TestAnIDWithAPercentSignIsFetched(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"syncgateway", "edgeserver"} {
		g, s := gatewayScene(t, scheme, Settings{IncludeDocs: new(false)})
		for _, id := range []string{"u@x.org", "u%40x.org", "100%", "a/%41"} {
			g.put(id, "a")
			s.expect(s.drain(), id)
		}
		_, err := s.source().fetchRevision(t.Context(), docRef{ID: "absent%41"})
		if !s.source().gone(err) {
			t.Errorf("%s: an absent document gave %v", scheme, err)
		}
	}
}

func TestTheEndIsNotOneNodesUpdateSeq(t *testing.T) {
	t.Parallel()
	g, s := gatewayScene(t, "syncgateway", Settings{PageSize: 2, Checkpoint: Checkpoint{Store: inFile}})
	s.env.StateStore = t.TempDir()
	var ids []string
	for n := range 9 {
		ids = append(ids, fmt.Sprint(n))
		g.put(ids[n], "a")
	}
	g.behind = 7
	s.expect(s.drain(), ids...)
	s.expect(s.drain())

	s.env.Flow.Name, s.env.Flow.StartAtEnd = "late", true
	s.expect(s.drain())
	g.put("new", "a")
	s.expect(s.drain(), "new")
}
