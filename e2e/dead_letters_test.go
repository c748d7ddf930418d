package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func toFile(t *testing.T) []string {
	return []string{"on_error: dead_letter", "dead_letter: {file: " + filepath.Join(t.TempDir(), "letters.jsonl") + "}"}
}

// narrowPair has a target that refuses payloads 3 and 4 of the source's 6.
func narrowPair(t *testing.T) *pair {
	p := ordersPair(t, 2)
	p.source.Fill("orders.new", 3, 4, 5000)
	p.fill(5, 6)
	narrow := orders()
	narrow.MaxMsgSize = 1000
	p.target.Stream(batched(narrow))
	return p
}

func TestDeadLettersAreSetAsideListedAndReplayed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		room int32
	}{{"file", -1}, {"subject", -1}, {"file", 5000}} {
		t.Run(fmt.Sprint(c.name, " ", c.room), func(t *testing.T) {
			p := narrowPair(t)
			settings := toFile(t)
			if c.name == "subject" {
				p.source.Stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}})
				settings[1] = "dead_letter: {subject: dead}"
			}
			port, monitor := srtest.Monitor(t)
			config := p.config(settings...) + monitor
			exits(t, 0, byFile(t, "admin dead-letters list", config), "No dead letters")
			sr := replicate(t, config)
			p.target.WaitFor("ORDERS", 4)
			if count := srtest.Scrape(t, port)["replicator_dead_letters"]; count != 2 {
				t.Errorf("the metric counts %v", count)
			}
			exits(t, 0, byFile(t, "admin dead-letters list", config), "sequence 3, orders.new, 5000 bytes: .*allows 1000")
			letters := decode[[]struct{ ID string }](t, exits(t, 0, byFile(t, "admin dead-letters list", config, "--json")))
			exits(t, 1, byFile(t, "verify", config), "missing: source sequence 3.*dead letter")
			exits(t, 1, byFile(t, "admin dead-letters replay", config), "refused 2 letters again")

			p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgSize = c.room })
			exits(t, 0, byFile(t, "admin dead-letters replay", config, "--id="+letters[1].ID), "Replayed 1 of 1")
			exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 1 of 2 dead letters; 1 had been")
			exits(t, 0, byFile(t, "verify", config), "matches: 6 messages")

			// A replay is not the flow's last copy, whether the flow runs on or starts again.
			if c.name == "file" {
				sr.Kill()
				replicate(t, p.config(settings...))
			}
			p.fill(7, 7)
			p.target.WaitFor("ORDERS", 7)
			if got := p.target.Numbers("ORDERS", ""); !slices.Equal(got, []int{1, 2, 5, 6, 4, 3, 7}) || sr.Line("another process") != "" {
				t.Errorf("the target holds %v", got)
			}
		})
	}
}

func TestAFlowHoldsWhileALetterCannotBeSetAside(t *testing.T) {
	p := narrowPair(t)
	obstacle := srtest.File(t, "folder", "")
	sr := p.replicate("on_error: dead_letter", "dead_letter: {file: "+filepath.Join(obstacle, "letters")+"}")
	sr.WaitOutput("could not be set aside")
	p.expect(1, 2)
	natstest.Must(t, os.Remove(obstacle))
	p.target.WaitFor("ORDERS", 4)
}

func TestAPassingFaultMakesNoDeadLetter(t *testing.T) {
	p := ordersPair(t, 10)
	full := orders()
	full.MaxMsgs, full.Discard = 5, jetstream.DiscardNew
	p.target.Stream(batched(full))
	config := p.config(toFile(t)...)
	replicate(t, config).WaitOutput("held up")
	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = -1 })
	p.expect(1, 10)
	exits(t, 0, byFile(t, "admin dead-letters list", config), "No dead letters")
}

func TestAReplayLeavesANewerValueOfAKey(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{History: 5})
	narrow := jetstream.KeyValueConfig{Bucket: "B", History: 5, MaxValueSize: 1000}
	_, err := b.target.JS.CreateKeyValue(t.Context(), narrow)
	natstest.Must(t, err)
	large := string(natstest.Payload(1, 2000))
	b.put("kept", "old")
	b.put("kept", large)
	b.put("overwritten", large)
	b.put("overwritten", "new")
	config := b.config(toFile(t)...)
	exits(t, 0, byFile(t, "copy", config), "set 2 aside")

	narrow.MaxValueSize = 0
	_, err = b.target.JS.UpdateKeyValue(t.Context(), narrow)
	natstest.Must(t, err)
	exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 1 of 2", "newer value")
	b.expect(map[string]string{"kept": large, "overwritten": "new"})
}

func TestAReplayGoesThroughTheFlowsConnector(t *testing.T) {
	p := ordersPair(t, 3)
	var mended atomic.Bool
	var taken atomic.Int32
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		taken.Add(1)
	}))
	defer endpoint.Close()
	p.targetURL = endpoint.URL
	config := p.config(toFile(t)...)
	exits(t, 0, byFile(t, "copy", config), "set 3 aside")
	mended.Store(true)
	if exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 3 of 3"); taken.Load() != 3 {
		t.Errorf("the endpoint took %d", taken.Load())
	}
}

func TestAReplayRefusesAMalformedHeaderBlockAgain(t *testing.T) {
	p := ordersPair(t, 0)
	for i, block := range []string{"NATS/1.0\r\nAmount: 1\r\n", "NATS/1.0\r\nAmount: 1"} {
		p.source.PublishRaw("orders.new", block, natstest.Payload(i+1, 100))
		p.source.WaitFor("ORDERS", i+1)
	}
	config := p.config(toFile(t)...)
	exits(t, 0, byFile(t, "copy", config), "set 2 aside")
	exits(t, 1, byFile(t, "admin dead-letters replay", config), "refused 2 letters again")
	if stored := p.target.Count("ORDERS"); stored != 0 {
		t.Errorf("the target holds %d messages", stored)
	}
}
