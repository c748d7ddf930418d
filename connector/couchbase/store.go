package couchbase

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/google/renameio/v2/maybe"
)

// store holds a flow's checkpoints, one for each group of vBuckets. Its methods may be called at once for different groups.
type store interface {
	fmt.Stringer
	// read returns nil if there is none.
	read(ctx context.Context, group int) ([]byte, error)
	write(ctx context.Context, group int, text []byte) error
	// tryWriting fails if write would, and leaves nothing behind.
	tryWriting(ctx context.Context) error
}

func (c *cluster) store() store {
	if c.settings.Checkpoint.Bucket == "" {
		return fileStore{filepath.Join(c.env.StateStore, "couchbase-"+c.checkpointName())}
	}
	return bucketStore{c.checkpoints, connectorPrefix + "sr:" + c.checkpointName() + ":"}
}

type bucketStore struct {
	keyspace
	prefix string
}

func (s bucketStore) String() string { return fmt.Sprintf("documents %s* in %s", s.prefix, s.name) }

func (s bucketStore) read(ctx context.Context, group int) ([]byte, error) {
	document, err := s.get(ctx, s.prefix+strconv.Itoa(group))
	if document == nil {
		return nil, withRemedy(err)
	}
	return append([]byte{}, document.Value...), nil
}

func (s bucketStore) write(ctx context.Context, group int, text []byte) error {
	return withRemedy(s.set(ctx, s.prefix+strconv.Itoa(group), text))
}

func (s bucketStore) tryWriting(ctx context.Context) error {
	return withRemedy(s.remove(ctx, s.prefix+"absent"))
}

func withRemedy(err error) error {
	if errors.Is(err, errNoAccess) {
		return fmt.Errorf("%w; give the user the roles Data Reader and Data Writer on that collection", err)
	}
	return err
}

type fileStore struct{ folder string }

func (s fileStore) String() string { return "files in " + s.folder }

func (s fileStore) file(group int) string {
	return filepath.Join(s.folder, strconv.Itoa(group)+".json")
}

func (s fileStore) read(_ context.Context, group int) ([]byte, error) {
	text, err := os.ReadFile(s.file(group))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}

func (s fileStore) write(_ context.Context, group int, text []byte) error {
	if err := os.MkdirAll(s.folder, 0o700); err != nil {
		return err
	}
	return maybe.WriteFile(s.file(group), text, 0o600)
}

// tryWriting tries the nearest folder that exists.
func (s fileStore) tryWriting(context.Context) error {
	for folder := s.folder; ; folder = filepath.Dir(folder) {
		file, err := os.CreateTemp(folder, ".check")
		if err == nil {
			return errors.Join(file.Close(), os.Remove(file.Name()))
		}
		if !errors.Is(err, fs.ErrNotExist) || folder == filepath.Dir(folder) {
			return err
		}
	}
}
