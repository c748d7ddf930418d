package lanes

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// triedScene allows four attempts. Keys that begin with "bad" always fail, and all do while down is set.
type triedScene struct {
	*scene
	down            atomic.Bool
	badTries, aside atomic.Int64
}

func newTriedScene(t *testing.T) *triedScene {
	s := &triedScene{}
	s.scene = newScene(t, Config{Settings: Settings{Retry: Retry{Attempts: 4}}}, func(_ context.Context, items []*Item) {
		time.Sleep(time.Millisecond)
		switch item := items[0]; {
		case strings.HasPrefix(item.Key, "bad"):
			s.badTries.Add(1)
			item.Fail(errBusy, 0)
		case item.Key == "limited":
			item.Retry(errBusy, 0)
		case s.down.Load():
			item.Fail(errBusy, 0)
		default:
			item.Store()
		}
	})
	s.setAside = func() bool { return s.aside.Add(1) > 0 }
	return s
}

func (s *triedScene) expectAside(t *testing.T, want int64) {
	t.Helper()
	time.Sleep(time.Hour)
	if got := s.aside.Load(); got != want {
		t.Fatalf("%d were set aside, want %d", got, want)
	}
}

func TestBadMessagesAreSetAsideAfterTheirAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTriedScene(t)
		s.write("bad1", "bad2", "bad3", "bad4", "limited", "good")
		s.expectAside(t, 4)
		if tries := s.badTries.Load(); tries != 4*4 {
			t.Errorf("four messages were tried %d times", tries)
		}
	})
}

func TestABadMessageAtTheEndHoldsUpNoEarlierOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTriedScene(t)
		s.write("bad1", "good", "bad2")
		s.expectAside(t, 1)
		s.write("good")
		s.expectAside(t, 2)
	})
}

func TestAnOutageUsesUpNoAttempts(t *testing.T) {
	for _, count := range []int{1, 2, 100} {
		synctest.Test(t, func(t *testing.T) {
			s := newTriedScene(t)
			for range 5 {
				s.write("before")
				s.expectAside(t, 0)
				s.down.Store(true)
				s.write(distinctKeys(count)...)
				s.expectAside(t, 0)
				s.down.Store(false)
				s.expectAside(t, 0)
				if _, stored := s.doneAt(s.seq); !stored {
					t.Fatal("the last message was not stored after the outage")
				}
			}
		})
	}
}

func TestAnOutageStopsTheCountOfAMessageThatFailedBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTriedScene(t)
		s.write("bad", "good")
		time.Sleep(10 * time.Millisecond)
		s.down.Store(true)
		s.write(distinctKeys(outageAfter)...)
		s.expectAside(t, 0)
		s.down.Store(false)
		s.expectAside(t, 1)
	})
}
