package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// headroom is how much garbage may gather before a collection.
const headroom = 32 << 20

// tuneCollector keeps the heap within headroom, or a third, of what is live.
// Go's default of doubling collects a small heap far too often at full speed,
// and takes a full buffer past the memory that sr promises.
func tuneCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var retune func(struct{})
	retune = func(struct{}) {
		metrics.Read(live)
		debug.SetGCPercent(int(max(33, 100*headroom/max(live[0].Value.Uint64(), 4<<20))))
		runtime.AddCleanup(new([32]byte), retune, struct{}{}) // runs after the next collection
	}
	retune(struct{}{})
}
