package deadletter

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func fileFlow(t *testing.T) *config.Flow {
	return &config.Flow{Name: "P1", Stream: "DATA", DeadLetter: &config.DeadLetter{File: filepath.Join(t.TempDir(), "new", "dead.jsonl")}}
}

func letter(flow *config.Flow, n, size int) Letter {
	m := connector.Message{Subject: "data.x", Position: connector.Position{Seq: uint64(n)}, Time: sourceTime, Data: natstest.Payload(n, size)}
	return NewLetter("EAST", flow, origin, &m, errors.New("refused"))
}

// numbers reads a flow's letters back as the numbers of their intact bodies.
func numbers(t *testing.T, flow *config.Flow, pool *natsconn.Pool) (found []int, err error) {
	err = Each(t.Context(), flow, pool, func(l Letter) error {
		found = append(found, natstest.Number(l.Body))
		return nil
	})
	return found, err
}

func expect(t *testing.T, flow *config.Flow, pool *natsconn.Pool, last int) {
	t.Helper()
	found, err := numbers(t, flow, pool)
	natstest.Must(t, errors.Join(err, natstest.Audit(found, 1, last)))
}

func appendText(t *testing.T, flow *config.Flow, text string) {
	f, err := os.OpenFile(flow.DeadLetter.File, os.O_APPEND|os.O_WRONLY, 0)
	natstest.Must(t, err)
	_, err = f.WriteString(text)
	natstest.Must(t, errors.Join(err, f.Close()))
}

func TestFlowsShareAFile(t *testing.T) {
	t.Parallel()
	shared := fileFlow(t)
	if found, err := numbers(t, shared, nil); err != nil || len(found) > 0 {
		t.Fatalf("before the first letter: %v, %v", found, err)
	}
	flows := []*config.Flow{shared, {Name: "P2", Stream: "DATA"}, {Name: "P1", Stream: "DATA_2"}}
	var writers sync.WaitGroup
	for _, flow := range flows {
		flow.DeadLetter = shared.DeadLetter
		writers.Go(func() {
			for _, n := range []int{1, 2, 3, 2, 3, 4} { // as after a crash
				if err := NewSink(flow, nil).Put(t.Context(), letter(flow, n, 70<<10)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	for _, flow := range flows {
		expect(t, flow, nil, 4)
	}
	if found, _ := numbers(t, &config.Flow{Name: "P1", Stream: "DATA*", DeadLetter: shared.DeadLetter}, nil); len(found) != 8 {
		t.Errorf("a flow that discovers its streams has %d letters", len(found))
	}
	if info, err := os.Stat(shared.DeadLetter.File); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("%v, %v", info, err)
	}
}

func TestATornLineCostsNoLetter(t *testing.T) {
	t.Parallel()
	flow := fileFlow(t)
	sink := NewSink(flow, nil)
	natstest.Must(t, sink.Put(t.Context(), letter(flow, 1, 30)))
	next := 2
	for _, tear := range []string{`{`, `{"version":1,"id":"k3`, `{"version":1,"body":"\u00`, "{\"ver\x00\x00\x00", "\x00\x00"} {
		appendText(t, flow, tear)
		expect(t, flow, nil, next-1)
		natstest.Must(t, sink.Put(t.Context(), letter(flow, next, 30)))
		expect(t, flow, nil, next)
		next++
	}
}

func TestADamagedLineIsReportedAndHidesNothing(t *testing.T) {
	t.Parallel()
	flow := fileFlow(t)
	natstest.Must(t, NewSink(flow, nil).Put(t.Context(), letter(flow, 1, 30)))
	appendText(t, flow, "a note\r\n")
	natstest.Must(t, NewSink(flow, nil).Put(t.Context(), letter(flow, 2, 30)))
	if found, err := numbers(t, flow, nil); len(found) != 2 || err == nil || !strings.Contains(err.Error(), "dead.jsonl line 2") {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestAReplayThatIsRefusedAgainEnds(t *testing.T) {
	t.Parallel()
	flow := fileFlow(t)
	sink, visits := NewSink(flow, nil), 0
	natstest.Must(t, sink.Put(t.Context(), letter(flow, 1, 30)))
	natstest.Must(t, Each(t.Context(), flow, nil, func(Letter) error {
		visits++
		return sink.Put(t.Context(), letter(flow, 1+visits, 30))
	}))
	if visits != 1 {
		t.Errorf("%d visits", visits)
	}
}

func TestAFileThatCannotBeWrittenIsAnError(t *testing.T) {
	flow := fileFlow(t)
	flow.DeadLetter.File = t.TempDir()
	if err := NewSink(flow, nil).Put(t.Context(), letter(flow, 1, 30)); err == nil || !strings.Contains(err.Error(), flow.DeadLetter.File) {
		t.Errorf("got %v", err)
	}
}
