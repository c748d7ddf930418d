//go:build integration

package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// endings are the ways in which a program's turn ends.
var endings = []string{"killed", "stopped"}

func releasedSR(t *testing.T) string {
	path := os.Getenv("RELEASED_SR")
	if path == "" {
		t.Fatal("RELEASED_SR must be the path of the last released sr; make integration builds and sets it")
	}
	return path
}

// endAt ends sr once the trap has sprung, and lets the target have what was on the link.
func endAt(t *testing.T, trap *natstest.Trap, sr *srtest.Process, ending string) {
	t.Helper()
	trap.Wait(t)
	if ending == "killed" {
		sr.Kill()
	} else {
		sr.Signal(syscall.SIGTERM)
		trap.Release()
		if status := sr.Wait(); status != 0 {
			t.Fatalf("exit status %d after SIGTERM, want 0", status)
		}
	}
	trap.Drain(t)
}

// handover is a flow that the released sr and this one take turns at.
type handover struct {
	retention jetstream.RetentionPolicy
	bucket    bool
	// unselected puts a message on another subject after each payload.
	unselected bool
	// size is that of each payload, and perTurn how many are published for each process.
	size, perTurn int
	settings      []string
}

func TestIntegrationTakesTurnsWithTheReleasedProgram(t *testing.T) {
	t.Parallel()
	released := releasedSR(t)
	for name, h := range map[string]handover{
		"plain":              {size: 2000, perTurn: 400},
		"filtered":           {size: 2000, perTurn: 400, unselected: true, settings: []string{"filter_subject: orders.new.*"}},
		"work queue":         {size: 2000, perTurn: 400, retention: jetstream.WorkQueuePolicy},
		"ephemeral":          {size: 2000, perTurn: 400, settings: []string{"ephemeral: true"}},
		"bucket":             {size: 2000, perTurn: 400, bucket: true},
		"full-size messages": {size: fullSize, perTurn: 10},
	} {
		for _, ending := range endings {
			t.Run(name+", "+ending, func(t *testing.T) {
				t.Parallel()
				h.run(t, ending, released, programs.SR(t), released, programs.SR(t))
			})
		}
	}
}

// run ends each program but the last in the middle of a backlog, with copies on the link.
func (h handover) run(t *testing.T, ending string, turns ...string) {
	p := pairOf(t, natstest.Server(t), natstest.Server(t, smallPayloads()))
	stream, prefix := "ORDERS", "orders.new"
	if h.bucket {
		stream, prefix = "KV_A", "$KV.A"
		_, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A"})
		natstest.Must(t, err)
	} else {
		p.source.Stream(ordersWith(h.retention))
	}
	link := p.linkTo("target", 4*time.Millisecond)
	config := srtest.Config("EAST", srtest.Flow(stream, p.sourceURL, p.targetURL, h.settings...))

	last := 0
	for turn, program := range turns {
		for range h.perTurn {
			last++
			p.source.Publish(fmt.Sprint(prefix, ".", last), nil, natstest.Payload(last, h.size))
			if h.unselected {
				p.source.Publish("orders.other", nil, []byte(foreignBody))
			}
		}
		if turn == len(turns)-1 {
			srtest.Start(t, nil, program, byFile(t, "replicate", config)...)
			break
		}
		trap := link.HoldRepliesAt(natstest.Payload(last-h.perTurn/2, h.size))
		sr := srtest.Start(t, nil, program, byFile(t, "replicate", config)...)
		endAt(t, trap, sr, ending)
	}

	p.target.Expect(stream, "", 1, last)
	want := fmt.Sprintf("matches: %d messages", last)
	if h.retention == jetstream.WorkQueuePolicy {
		waitForExactly(t, p.source, 0)
		want = "matches"
	}
	exits(t, 0, byFile(t, "verify", config), want)
}
