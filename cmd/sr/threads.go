//go:build unix

package main

import (
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/streamreplicator/sr/config"
)

// tuneThreads keeps to one of two cores for as long as that is enough. A copy at
// full speed takes a third of one, and the NATS server beside it needs all the
// rest: handing each message from core to core costs both about 5% of the rate.
// A keyed target has many requests at once, and is faster on both.
func tuneThreads(cfg *config.Config) {
	keyed := slices.ContainsFunc(cfg.Streams, func(f config.Flow) bool { return f.TargetSettings != nil })
	if keyed || os.Getenv("GOMAXPROCS") != "" || runtime.GOMAXPROCS(0) != 2 {
		return
	}
	const (
		interval = 250 * time.Millisecond
		// Above busy the second core is taken, and after calmFor below calm it is given back.
		busy, calm = 0.6, 0.45
		calmFor    = 2 * time.Second
	)
	runtime.GOMAXPROCS(1)
	go func() {
		used, at, neededAt := cpuTime(), time.Now(), time.Time{}
		for range time.Tick(interval) {
			total, now := cpuTime(), time.Now()
			switch load := (total - used).Seconds() / now.Sub(at).Seconds(); {
			case load > busy:
				runtime.GOMAXPROCS(2)
				neededAt = now
			case load > calm:
				neededAt = now
			case now.Sub(neededAt) > calmFor:
				runtime.GOMAXPROCS(1)
			}
			used, at = total, now
		}
	}()
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
