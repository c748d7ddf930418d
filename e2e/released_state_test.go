//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func startReleased(t *testing.T, args []string) *srtest.Process {
	t.Helper()
	return srtest.Start(t, nil, releasedSR(t), args...)
}

// runReleased runs a command of the released sr, which must succeed.
func runReleased(t *testing.T, args []string) *srtest.Process {
	t.Helper()
	sr := startReleased(t, args)
	if status := sr.Wait(); status != 0 {
		t.Fatalf("the released sr %v: exit status %d", args, status)
	}
	return sr
}

func TestIntegrationKnowsTheReleasedProgramsSenders(t *testing.T) {
	t.Parallel()
	for _, ending := range endings {
		t.Run(ending, func(t *testing.T) {
			p, store := fleetPair(t), t.TempDir()
			link := p.linkTo("target", 0)
			config := p.sampling("inspect_duration: 1h", reliableAdvice) + "state_store: " + store + "\n"
			sr := startReleased(t, byFile(t, "replicate", config))
			p.report(200)
			p.expectSamples(200)
			natstest.Eventually(t, natstest.Patience, "the state file", func() bool {
				_, err := os.Stat(filepath.Join(store, "ORDERS_EAST.json"))
				return err == nil
			})
			trap := link.HoldRepliesAt([]byte(`{"sender":"n300"}`))
			p.report(400)
			endAt(t, trap, sr, ending)

			p.report(500)
			replicate(t, config)
			p.expectSamples(500)
			p.expectStories(500, "new")
		})
	}
}

func TestIntegrationReplaysTheReleasedProgramsLetters(t *testing.T) {
	t.Parallel()
	for _, place := range []string{"file", "stream"} {
		for _, ending := range endings {
			t.Run(place+" "+ending, func(t *testing.T) {
				p, settings := narrowPair(t), toFile(t)
				if place == "stream" { // each letter takes several pieces
					p.source.Stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}, MaxMsgSize: 3000})
					settings[1] = "dead_letter: {subject: dead}"
				}
				trap := p.linkTo("target", 0).HoldRepliesAt(natstest.Payload(7, 100))
				config := p.config(settings...)
				list := byFile(t, "admin dead-letters list", config, "--json")
				sr := startReleased(t, byFile(t, "replicate", config))
				p.target.WaitFor("ORDERS", 4)
				p.fill(7, 7)
				endAt(t, trap, sr, ending)
				type letter struct{ ID, Cause, Subject, Time string }
				old := decode[[]letter](t, runReleased(t, list))

				p.source.Fill("orders.new", 8, 8, 5000)
				p.fill(9, 9)
				exits(t, 0, byFile(t, "copy", config))
				if all := decode[[]letter](t, exits(t, 0, list)); len(all) != 3 || !slices.Equal(all[:2], old) {
					t.Fatalf("the letters were %v, and are %v", old, all)
				}

				p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = -1 })
				runReleased(t, byFile(t, "admin dead-letters replay", config, "--id="+old[1].ID))
				exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 2 of 3 dead letters; 1 had been")
				exits(t, 0, byFile(t, "verify", config), "matches: 9 messages")
				if got := p.target.Numbers("ORDERS", ""); !slices.Equal(got, []int{1, 2, 5, 6, 7, 9, 4, 3, 8}) {
					t.Errorf("the target holds %v", got)
				}
			})
		}
	}
}
