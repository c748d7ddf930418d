package replicator

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamreplicator/sr/connector"
)

// countingReader has the backlog that the test gives it.
type countingReader struct {
	connector.Reader
	backlog uint64
}

func (r *countingReader) Backlog() uint64 { return r.backlog }

func TestTheLagIsNotZeroBeforeTheSourceHasCounted(t *testing.T) {
	h := &health{log: slog.New(slog.DiscardHandler), counts: &counts{}}
	expect := func(when string, messages uint64, unknown bool) {
		t.Helper()
		if r := h.report(false); r.LagMessages != messages || r.LagUnknown != unknown {
			t.Errorf("%s: %+v", when, r.FlowStatus)
		}
	}
	reader := &countingReader{backlog: connector.Uncounted}
	h.lead(true, Starting)
	expect("at the start", 0, true)
	h.started(&attempt{reader: reader, window: &window{}})
	expect("before the reader has counted", 0, true)
	h.ended()
	h.fault(errors.New("the target is full"))
	expect("after an attempt that never counted", 0, true)

	h.setLag(connector.Lag{Messages: 40})
	h.started(&attempt{reader: reader, window: &window{}})
	expect("as it tries again", 40, false)
	reader.backlog = 0
	expect("when the reader has counted", 0, false)
}

func TestTheLagOfASilentSourceIsNotZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &health{log: slog.New(slog.DiscardHandler), counts: &counts{}}
		h.lead(true, Starting)
		h.started(&attempt{reader: &countingReader{}, window: &window{}})
		for range 10 {
			time.Sleep(lagInterval)
			if h.report(false).LagUnknown {
				t.Fatal("the lag is unknown while markers come")
			}
			h.progress(step{newest: &connector.Message{Kind: connector.Marker}}, time.Now())
		}
		time.Sleep(lagLifetime)
		if !h.report(false).LagUnknown {
			t.Error("the lag is known after the markers have stopped")
		}

		h.progress(step{newest: &connector.Message{Kind: connector.Marker}}, time.Now())
		time.Sleep(lagLifetime / 2)
		h.ended()
		time.Sleep(lagLifetime / 2)
		if !h.report(false).LagUnknown {
			t.Error("the end of the attempt has made the lag fresh")
		}
	})
}

func TestADeposedLeaderShowsNoFigures(t *testing.T) {
	h := &health{log: slog.New(slog.DiscardHandler), counts: &counts{}}
	h.lead(true, Starting)
	h.started(&attempt{reader: &countingReader{}, window: &window{}})
	if r := h.report(true); r.leading || r.State != Standby || !r.LagUnknown {
		t.Errorf("while it closes its ends: %+v", r.FlowStatus)
	}
}

func TestTheSourceIsAskedForTheLagOfALongOpening(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &health{log: slog.New(slog.DiscardHandler), counts: &counts{}}
		h.lead(true, Starting)
		h.reached(sourceEnd)
		if _, can := h.needsLag(); can {
			t.Error("it is asked at once")
		}
		time.Sleep(lagInterval)
		h.reached(targetEnd) // as a replica's fill does all the time
		if needs, can := h.needsLag(); !needs || !can {
			t.Error("it is not asked")
		}
	})
}
