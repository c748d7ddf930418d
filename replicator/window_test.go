package replicator

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/buffer"
)

// reportTo is an outlet with no source behind it.
type reportTo func(done []entry)

func (r reportTo) report(done []entry)     { r(done) }
func (reportTo) commit(*connector.Message) {}

func TestWindowAllocatesNothingForAMessage(t *testing.T) {
	w := newWindow(new(buffer.Pool).Join(), reportTo(func([]entry) {}))
	msgs := []*connector.Message{{}}
	entries := []entry{{msg: msgs[0], size: 10, commits: true}}
	allocations := testing.AllocsPerRun(1000, func() {
		msgs[0].Ticket = w.next
		w.add(entries, time.Now())
		w.settle(msgs, Copied, nil)
	})
	if allocations != 0 {
		t.Errorf("a message took %v allocations", allocations)
	}
}

func TestWindowLetsGoOnlyAnUnbrokenPrefix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		share := new(buffer.Pool).Join()
		var unanswered []*connector.Message
		committed := uint64(0)
		w := newWindow(share, reportTo(func(done []entry) {
			for _, e := range done {
				if e.msg.Ticket != committed {
					t.Fatalf("committed %d in place of %d", e.msg.Ticket, committed)
				}
				committed++
			}
		}))
		t.Repeat(map[string]func(*rapid.T){
			"read": func(t *rapid.T) {
				var entries []entry
				for i, skip := range rapid.SliceOfN(rapid.Bool(), 1, 9).Draw(t, "skipped") {
					e := entry{msg: &connector.Message{Ticket: w.next + uint64(i)}, size: 10, commits: true, outcome: Skipped}
					if !skip {
						e.outcome, unanswered = "", append(unanswered, e.msg)
					}
					entries = append(entries, e)
				}
				w.add(entries, time.Now())
				w.settle(nil, Copied, nil)
			},
			"answer": func(t *rapid.T) {
				if len(unanswered) > 0 {
					i := rapid.IntRange(0, len(unanswered)-1).Draw(t, "which")
					w.settle(unanswered[i:i+1], Copied, nil)
					unanswered = slices.Delete(unanswered, i, i+1)
				}
			},
			"": func(t *rapid.T) {
				want := w.next
				if len(unanswered) > 0 {
					want = unanswered[0].Ticket
				}
				held := int(w.next - want)
				if committed != want || share.Held() != 10*held || int(w.owed.Load()) != held || w.throttle.unanswered != 10*len(unanswered) {
					t.Fatalf("committed %d, want %d; holds %d bytes and owes %d, for %d messages", committed, want, share.Held(), w.owed.Load(), held)
				}
			},
		})
	})
}

func TestPacerKeepsToTheStricterLimit(t *testing.T) {
	for limit, want := range map[config.RateLimit]time.Duration{
		{}:                             0,
		{Messages: 100}:                10 * time.Second,
		{Messages: 50_000}:             0,
		{Messages: 100, Bytes: 50_000}: 20 * time.Second,
		{Bytes: 100}:                   9990 * time.Second, // each message is ten seconds' worth
	} {
		synctest.Test(t, func(t *testing.T) {
			msgs := slices.Repeat([]*connector.Message{{Data: make([]byte, 1000)}}, 1000)
			p, start := pacer{limit: limit}, time.Now()
			for len(msgs) > 0 {
				n, err := p.take(context.Background(), msgs, &health{})
				if err != nil {
					t.Fatal(err)
				}
				msgs = msgs[n:]
			}
			if took := time.Since(start); (took - want).Abs() > 2*burst {
				t.Errorf("%+v took %v, want %v", limit, took, want)
			}
		})
	}
}
