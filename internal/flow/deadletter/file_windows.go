package deadletter

import (
	"context"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// lock keeps other writers out until f is closed. It locks a byte far past the
// end, since a lock on the content would keep readers out too.
func lock(_ context.Context, f *os.File) error {
	return windows.LockFileEx(windows.Handle(f.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &windows.Overlapped{OffsetHigh: math.MaxInt32})
}

// syncFolder has nothing to do: Windows makes a file's name durable with the file.
func syncFolder(string) error { return nil }
