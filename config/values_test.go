package config

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const day = 24 * time.Hour

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "1m": time.Minute, "1M": 30 * day, "1ms": time.Millisecond, "1d12h": 36 * time.Hour, "1.5D": 36 * time.Hour,
		"2W": 14 * day, ".5y": 365 * day / 2, "1w 2d": 9 * day, "10 s": 10 * time.Second,
	} {
		if got, err := parseDuration(text); err != nil || got != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "5", "-1h", "1h30", "h", "1,5h", "1min", "1MS", "300y", "200y200y"} {
		if got, err := parseDuration(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

func TestEveryDurationThatGoPrintsIsRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64Range(0, math.MaxInt64).Draw(t, "duration"))
		if got, err := parseDuration(want.String()); err != nil || got != want {
			t.Fatalf("%v gives %v, %v", want, got, err)
		}
	})
}

func TestSizesAndRates(t *testing.T) {
	for text, want := range map[string]Bytes{"1024": 1024, "64MiB": 64 << 20, "10MB": 1e7, "1.5 kb": 1500, "2G": 2e9} {
		if got, err := parseBytes(text); err != nil || got != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "1,5MB", "1,000", "1.000", "1.000MB", "MB", "10 Mbit", "9EiB"} {
		if got, err := parseBytes(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
	for text, want := range map[string]RateLimit{
		"500": {Messages: 500}, "0.5/s": {Messages: 0.5}, "10MB": {Bytes: 1e7}, "1 KiB/s": {Bytes: 1024},
		"{messages: 5, bytes: 1MB}": {Messages: 5, Bytes: 1e6},
	} {
		if got := load(t, oneFlow("rate_limit: "+text)).Streams[0].RateLimit; got != want {
			t.Errorf("%q gives %+v", text, got)
		}
	}
	for _, text := range []string{"10k", "10Mb/s", "-5", "5/m", "NaN", "1.000"} {
		if got, err := parseRate(text); err == nil {
			t.Errorf("%q gives %+v", text, got)
		}
	}
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"1d12h", "1h0.5m", "64MiB", "1e3", "10MB/s", "9223372036854775807"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parseDuration(text)
		if inGo, goErr := time.ParseDuration(text); d < 0 || goErr == nil && inGo > 0 && (err != nil || d != inGo) {
			t.Errorf("%q gives %v, %v", text, d, err)
		}
		size, _ := parseBytes(text)
		if rate, _ := parseRate(text); size < 0 || rate.Bytes < 0 || rate.Messages < 0 || math.IsInf(rate.Messages, 0) {
			t.Errorf("%q gives %v and %+v", text, size, rate)
		}
	})
}
