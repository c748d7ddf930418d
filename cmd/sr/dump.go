package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/pprof"
)

// dumpProfiles writes a goroutine dump and a heap profile to the temporary folder, for their owner alone to read.
func dumpProfiles(log *slog.Logger) {
	const asPanicPrints, forPprof = 2, 0
	goroutines, goroutinesErr := writeProfile("goroutine", ".txt", asPanicPrints)
	runtime.GC() // a heap profile is as of the last collection
	heap, heapErr := writeProfile("heap", ".pprof", forPprof)
	if err := errors.Join(goroutinesErr, heapErr); err != nil {
		log.Error("could not write a goroutine dump and a heap profile", "error", err)
		return
	}
	log.Warn("wrote a goroutine dump and a heap profile", "goroutines", goroutines, "heap", heap)
}

func writeProfile(name, extension string, format int) (path string, err error) {
	file, err := os.CreateTemp("", fmt.Sprintf("sr-%d-%s-*%s", os.Getpid(), name, extension))
	if err != nil {
		return "", err
	}
	return file.Name(), errors.Join(pprof.Lookup(name).WriteTo(file, format), file.Close())
}
