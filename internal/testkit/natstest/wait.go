package natstest

import (
	"context"
	"testing"
	"time"
)

// Patience is how long to wait for what should take a moment, on a machine that may be very busy.
const Patience = 60 * time.Second

// attemptTime is short, because a request that meets a leader change is never answered.
const attemptTime = 3 * time.Second

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until holds returns true, and fails the test if limit passes first.
func Eventually(t testing.TB, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	if !poll(limit, holds) {
		t.Fatalf("waited %v for %s", limit, what)
	}
}

// Retry calls try, with a few seconds each time, until it succeeds. It fails the test after [Patience].
func Retry(t testing.TB, what string, try func(context.Context) error) {
	t.Helper()
	var err error
	poll(Patience, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), attemptTime)
		defer cancel()
		err = try(ctx)
		return err == nil
	})
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

func poll(limit time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
