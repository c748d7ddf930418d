package main

import "testing"

func TestProgressGivesTheTimeLeftOnlyWhenItIsKnown(t *testing.T) {
	for want, got := range map[string]string{
		"1,000 of 4,000 messages (25%), 40/s, 1m16s left": progressLine("messages", 1000, 4000, 40),
		"1,000 of 4,000 messages (25%), 0/s":              progressLine("messages", 1000, 4000, 0),
		"0 of 0 messages (0%), 0/s":                       progressLine("messages", 0, 0, 0),
		"[======                  ]":                      bar(1000, 4000),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
