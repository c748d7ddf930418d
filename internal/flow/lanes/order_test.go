package lanes

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
)

// draft is a message of the property test.
type draft struct {
	Key, Parent string
	Shares      bool
	Gap         int
	Barrier     bool
}

func TestOrderHoldsAndNothingDeadlocks(t *testing.T) {
	keys := rapid.SampledFrom([]string{"", "a", "b", "c", "d", "e"})
	drafts := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) draft {
		return draft{
			keys.Draw(t, "key"), keys.Draw(t, "parent"), rapid.Bool().Draw(t, "shares"),
			rapid.IntRange(0, 3).Draw(t, "gap"), rapid.IntRange(0, 9).Draw(t, "barrier") == 9,
		}
	}), 1, 60)

	rapid.Check(t, func(rt *rapid.T) {
		plan := drafts.Draw(rt, "messages")
		cfg := Config{
			Settings: Settings{Concurrency: rapid.IntRange(1, 5).Draw(rt, "concurrency"), AfterField: "parent"},
			Batch: Batch{
				Messages: rapid.IntRange(1, 8).Draw(rt, "batch"), Bytes: 60,
				Wait: time.Duration(rapid.IntRange(0, 2).Draw(rt, "wait")) * time.Millisecond,
			},
			Ease:    rapid.Bool().Draw(rt, "ease"),
			Prepare: func(item *Item) error { item.Shares = plan[item.Position.Seq-1].Shares; return nil },
		}
		r := &referee{plan: plan, cfg: cfg, dice: rand.New(rand.NewPCG(rapid.Uint64().Draw(rt, "seed"), 0)), busy: map[string]bool{}}
		synctest.Test(t, r.play)
		if len(r.fouls) > 0 {
			rt.Fatal(r.fouls)
		}
	})
}

// referee is a target that fails at random, and checks each request against the rules.
type referee struct {
	plan  []draft
	cfg   Config
	scene *scene

	mu       sync.Mutex
	dice     *rand.Rand
	busy     map[string]bool
	inFlight int
	fouls    []string
}

func (r *referee) roll(sides int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dice.IntN(sides)
}

func (r *referee) foul(format string, args ...any) {
	r.fouls = append(r.fouls, fmt.Sprintf(format, args...))
}

func (r *referee) play(t *testing.T) {
	r.scene = newScene(t, r.cfg, r.send)
	r.scene.setAside = func() bool { return r.roll(2) == 0 }
	var msgs []*connector.Message
	for _, d := range r.plan {
		m := r.scene.message(d.Key, d.Parent)
		m.Barrier = d.Barrier
		if msgs = append(msgs, m); d.Gap == 0 {
			r.scene.Write(msgs)
			msgs = nil
			time.Sleep(time.Duration(r.roll(20)) * time.Millisecond)
		}
	}
	r.scene.Write(msgs)
	pass(24 * time.Hour)
	if done := r.scene.doneCount(); done != len(r.plan) || len(r.scene.queue.lanes) > 0 {
		r.foul("%d of %d are done, and %d lanes are left", done, len(r.plan), len(r.scene.queue.lanes))
	}
}

func (r *referee) send(_ context.Context, items []*Item) {
	r.begin(items)
	time.Sleep(time.Duration(r.roll(30)) * time.Millisecond)
	for _, item := range items {
		switch r.roll(12) {
		case 0:
			item.Refuse(errBusy)
		case 1:
			item.Retry(errBusy, 0)
		case 2:
			item.Pause(errBusy, 0)
		case 3:
		default:
			item.Store()
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inFlight--
	for _, item := range items {
		delete(r.busy, item.Lane)
	}
}

func (r *referee) begin(items []*Item) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inFlight++; r.inFlight > r.cfg.Settings.Concurrency {
		r.foul("%d requests are in flight", r.inFlight)
	}
	var ahead []uint64
	bytes := 0
	for _, item := range items {
		seq := item.Position.Seq
		if _, done := r.scene.doneAt(seq); done || r.busy[item.Lane] || item.Lane == "" {
			r.foul("%d was sent although it is done, has no key, or its key is in another request", seq)
		}
		r.checkEarlier(seq, ahead)
		ahead, bytes = append(ahead, seq), bytes+weight(item.Message)
	}
	if len(items) > r.cfg.Batch.Messages || bytes > int(r.cfg.Batch.Bytes) {
		r.foul("a batch has %d messages and %d bytes", len(items), bytes)
	}
	for _, item := range items {
		r.busy[item.Lane] = true
	}
}

// checkEarlier looks at what is not done when seq is sent behind those ahead of it in its batch.
func (r *referee) checkEarlier(seq uint64, ahead []uint64) {
	this := r.plan[seq-1]
	for i, that := range r.plan[:seq-1] {
		earlier := uint64(i + 1)
		if _, done := r.scene.doneAt(earlier); done {
			continue
		}
		switch together := slices.Contains(ahead, earlier); {
		case that.Barrier || this.Barrier:
			r.foul("%d passed %d, and one is a barrier", seq, earlier)
		case that.Key == this.Key && (!together || !that.Shares || !this.Shares):
			r.foul("%d passed %d, of its key", seq, earlier)
		case that.Key != this.Key && that.Key != "" && that.Key == this.Parent:
			r.foul("%d passed %d, of its parent", seq, earlier)
		case r.cfg.Settings.Concurrency == 1 && !together:
			r.foul("%d passed %d in a sequential flow", seq, earlier)
		}
	}
}
