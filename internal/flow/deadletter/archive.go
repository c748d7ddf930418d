package deadletter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"sync"
)

// archiveBatch is how many bytes of letters share one sync.
const archiveBatch = 4 << 20

// Archive is a file that takes many letters at once, and none twice. It is safe for concurrent use.
type Archive struct {
	path file
	// held is what the file had when it was opened.
	held map[digest]bool
	mu   sync.Mutex
}

// OpenArchive makes the file if there is none, and fails if it could not be written or holds anything but letters.
func OpenArchive(ctx context.Context, path string) (*Archive, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}

	a := &Archive{path: file(path), held: map[digest]bool{}}
	err = a.path.each(ctx, func(place string, encoded []byte) error {
		var l Letter
		if err := l.UnmarshalJSON(encoded); err != nil {
			return fmt.Errorf("%s is not a dead letter: %w", place, err)
		}
		a.held[l.fingerprint()] = true
		return nil
	})
	return a, err
}

// Append returns nil only once every letter is durable.
func (a *Archive) Append(ctx context.Context, letters iter.Seq2[Letter, error]) error {
	var lines []byte
	for l, err := range letters {
		if err != nil {
			return err
		}
		if a.held[l.fingerprint()] {
			continue
		}
		encoded, err := l.MarshalJSON()
		if err != nil {
			return err
		}
		lines = append(append(lines, encoded...), '\n')
		if len(lines) >= archiveBatch {
			if err := a.put(ctx, lines); err != nil {
				return err
			}
			lines = lines[:0]
		}
	}
	return a.put(ctx, lines)
}

// put syncs even if there are no lines, since a run that was killed may have written letters and not synced them.
func (a *Archive) put(ctx context.Context, lines []byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.path.appendLines(ctx, lines)
}
