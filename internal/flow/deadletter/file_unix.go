//go:build unix

package deadletter

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

// lock keeps other writers out until f is closed. It polls, since a blocking
// flock could not be given up when ctx ends.
func lock(ctx context.Context, f *os.File) error {
	retry := backoff.Policy{Initial: time.Millisecond, Max: 20 * time.Millisecond}
	for attempt := 0; ; attempt++ {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, syscall.EINTR) {
			return err
		}
		if err := backoff.Sleep(ctx, retry.Delay(attempt)); err != nil {
			return err
		}
	}
}

// syncFolder makes a new file's name durable.
func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
