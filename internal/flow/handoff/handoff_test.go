package handoff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
)

func TestEverythingPassesInOrderAndLittleWaits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const largest = Limit / 2
		sizes := rapid.SliceOfN(rapid.IntRange(0, largest), 0, 30).Draw(t, "sizes")
		body := make([]byte, largest)
		q := New()
		go func() {
			for i, size := range sizes {
				_ = q.Put(context.Background(), connector.Message{Data: body[:size], Position: connector.Position{Token: strconv.Itoa(i)}})
				q.Mark(time.Time{})
			}
			q.End(connector.ErrEnd)
		}()

		var got []int
		for {
			msgs, err := q.Take(context.Background())
			if err != nil {
				break
			}
			total := 0
			for _, m := range msgs {
				if m.Kind == connector.Fresh {
					got, total = append(got, len(m.Data)), total+len(m.Data)
				}
				if m.Position.Token != strconv.Itoa(len(got)-1) {
					t.Fatalf("position %q after %d messages", m.Position.Token, len(got))
				}
			}
			if total > Limit+largest {
				t.Fatalf("%d bytes waited", total)
			}
		}
		if !slices.Equal(got, sizes) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestMarkersDoNotPileUp(t *testing.T) {
	q := New()
	for second := range int64(1000) {
		q.Mark(time.Unix(second, 0))
	}
	if msgs, _ := q.Take(t.Context()); len(msgs) != 1 || msgs[0].Time.Unix() != 999 {
		t.Fatalf("got %v", msgs)
	}
}

func TestAFatalErrorOvertakes(t *testing.T) {
	q := New()
	q.Add(connector.Message{})
	q.End(fmt.Errorf("lost: %w", connector.ErrFatal))
	if _, err := q.Take(t.Context()); !errors.Is(err, connector.ErrFatal) {
		t.Fatalf("got %v", err)
	}
}
