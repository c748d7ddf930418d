package sim

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	histories = flag.Uint64("histories", 2000, "how many seeds TestHistories runs")
	firstSeed = flag.Uint64("first", 1, "the first of them")
	steps     = flag.Bool("steps", false, "print each step") // go test takes -trace for itself
)

func TestHistories(t *testing.T) {
	h := History{Seed: *firstSeed}
	if *steps {
		h.Trace = os.Stdout
	}
	if seed, err := firstFailure(h, *histories); err != nil {
		t.Fatalf("%v\nto replay it: go test ./internal/jetstream/sim -run TestHistories -v -first %d -histories 1 -steps", err, seed)
	}
}

// firstFailure runs count histories, from h's seed on, on all cores.
func firstFailure(h History, count uint64) (seed uint64, failure error) {
	var mu sync.Mutex
	var taken atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= count; n = taken.Add(1) {
				next := h
				next.Seed += n - 1
				if err := next.Run(); err != nil {
					taken.Store(count)
					mu.Lock()
					if failure == nil || next.Seed < seed {
						seed, failure = next.Seed, err
					}
					mu.Unlock()
				}
			}
		})
	}
	workers.Wait()
	return seed, failure
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(50) {
		var first, second bytes.Buffer
		_ = History{Seed: seed, Trace: &first}.Run() // TestHistories judges it
		_ = History{Seed: seed, Trace: &second}.Run()
		if first.Len() == 0 || !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Fatalf("seed %d gave traces of %d and %d bytes that differ", seed, first.Len(), second.Len())
		}
	}
}

func TestNothingIsLostWhereTheWindowIsTooShortToProbe(t *testing.T) {
	for _, target := range []Target{Queue, Bucket} {
		shape := func(s *Scenario) {
			s.Target, s.Batches, s.Replicated, s.NoTimeToProbe = target, true, true, true
			s.Processes, s.Faults = 3, 20
		}
		if _, err := firstFailure(History{Seed: 1, Shape: shape}, 1000); err != nil {
			t.Error(err)
		}
	}
}

// Each safeguard is needed: some history breaks an invariant without it, and keeps them all with it.
func TestEachSafeguardIsMissed(t *testing.T) {
	// A shape only makes the search shorter.
	shape := func(target Target, change func(*Scenario)) func(*Scenario) {
		return func(s *Scenario) {
			s.Target, s.QueueSource, s.Batches, s.Fills, s.Large = target, false, true, false, false
			s.Faults = max(s.Faults, 4)
			change(s)
		}
	}
	asDrawn := func(*Scenario) {}
	crowded := func(s *Scenario) { s.Others, s.Processes = Crowd, 3 }
	replicated := func(s *Scenario) { s.Replicated, s.Processes, s.Faults = true, 3, 20 }
	large := func(s *Scenario) { s.Large, s.Replicated, s.Processes = true, true, 3 }
	twoReaders := func(s *Scenario) { s.QueueSource, s.Processes, s.Burst, s.Replicated = true, 3, 1, true }

	for name, c := range map[string]struct {
		without Safeguard
		shape   func(*Scenario)
		breaks  []error
	}{
		"ending the last batch":       {EndingTheBatch, shape(Limits, asDrawn), []error{ErrRepeat}},
		"the precondition":            {Preconditions, shape(Limits, asDrawn), []error{ErrRepeat}},
		"the first message's id":      {FirstID, shape(Limits, crowded), []error{ErrRepeat}},
		"the first message's trial":   {Trial, shape(Limits, crowded), []error{ErrRepeat}},
		"the inherited commit":        {InheritedCommit, shape(Limits, replicated), []error{ErrRepeat}},
		"the probe":                   {Probes, shape(Queue, replicated), []error{ErrLoss, ErrGap}},
		"ids on a queue's copies":     {EveryID, shape(Queue, asDrawn), []error{ErrRepeat}},
		"ids on a hot key's copies":   {EveryID, shape(Bucket, func(s *Scenario) { s.Subjects = 1 }), []error{ErrRepeat}},
		"the check of a queue's gaps": {GapCheck, shape(Limits, twoReaders), []error{ErrGap}},
		"a replica's epochs":          {Epochs, shape(Replica, asDrawn), []error{ErrMisplaced}},
		"a replica's preconditions":   {Preconditions, shape(Replica, func(s *Scenario) { s.IDs = true }), []error{ErrMisplaced}},
		"letting a replica settle":    {Settling, shape(Replica, large), []error{ErrMisplaced}},
	} {
		t.Run(name, func(t *testing.T) {
			const enough = 100_000
			h := History{Seed: 1, Shape: c.shape, Without: c.without}
			seed, err := firstFailure(h, enough)
			t.Log(err)
			if !errors.Is(err, c.breaks[0]) && !errors.Is(err, c.breaks[len(c.breaks)-1]) {
				t.Fatalf("without it, %d histories gave %v; want one of %v", enough, err, c.breaks)
			}
			h.Seed, h.Without = seed, Nothing
			if err := h.Run(); err != nil {
				t.Fatalf("with it, too: %v", err)
			}
		})
	}
}
