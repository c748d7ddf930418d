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
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	var retune func(struct{})
	retune = func(struct{}) {
		metrics.Read(samples)
		live, stacks, overhead := max(samples[0].Value.Uint64(), 4<<20), samples[1].Value.Uint64(), samples[2].Value.Uint64()
		for _, heap := range samples[3:] {
			overhead -= heap.Value.Uint64()
		}
		garbage := max(headroom, live/3, stacks/3) // a collection reads the stacks too, and many flows have many
		debug.SetGCPercent(int(100 * garbage / live))
		// The next call may come a whole collection late, when that percentage is of a far larger heap.
		debug.SetMemoryLimit(int64(overhead + live + garbage*3/2))
		runtime.AddCleanup(new([32]byte), retune, struct{}{})
	}
	retune(struct{}{})
}
