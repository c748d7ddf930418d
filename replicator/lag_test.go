package replicator

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/streamreplicator/sr/connector"
)

// unansweredReader has yet to hear from its source.
type unansweredReader struct{ connector.Reader }

func (unansweredReader) Backlog() uint64 { return 0 }

func TestAStuckFlowKeepsItsLagAsItTriesAgain(t *testing.T) {
	h := &health{log: slog.New(slog.DiscardHandler), counts: &counts{}}
	h.lead(true, Starting)
	if !h.report().LagUnknown {
		t.Error("the lag is known before the source was asked")
	}
	h.fault(errors.New("the target is full"))
	h.setLag(connector.Lag{Messages: 40})
	h.started(&attempt{reader: unansweredReader{}, window: &window{}})
	if r := h.report(); r.LagMessages != 40 || r.LagUnknown {
		t.Errorf("as it tries again: %+v", r.FlowStatus)
	}
	h.progress(step{forward: true, newest: &connector.Message{}}, time.Now())
	if r := h.report(); r.LagMessages != 0 || !r.Recovered {
		t.Errorf("when it has moved: %+v", r.FlowStatus)
	}
}
