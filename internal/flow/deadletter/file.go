package deadletter

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// file is the path of a JSON Lines file, which flows and processes may share.
// It is opened for each letter, so it can be moved away at any time.
type file string

func (path file) put(ctx context.Context, _ digest, letter []byte) error {
	return path.appendLines(ctx, append(letter, '\n'))
}

// appendLines returns once the whole file is durable.
func (path file) appendLines(ctx context.Context, lines []byte) error {
	folder := filepath.Dir(string(path))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(string(path), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close() // after Sync it has nothing to report; it also unlocks
	if err := lock(ctx, f); err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size == 0 {
		if err := syncFolder(folder); err != nil {
			return err
		}
	} else {
		var last [1]byte
		if _, err := f.ReadAt(last[:], size-1); err != nil {
			return err
		}
		if last[0] != '\n' { // a crash or an editor left the last line open
			lines = append([]byte{'\n'}, lines...)
		}
	}
	if _, err := f.Write(lines); err != nil {
		return errors.Join(err, f.Truncate(size))
	}
	return f.Sync()
}

func (path file) each(ctx context.Context, visit func(place string, letter []byte) error) error {
	f, err := os.Open(string(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(io.LimitReader(f, info.Size()))
	lines.Buffer(nil, maxEncoded+len("\r\n"))
	for number := 1; lines.Scan(); number++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		// A power cut can leave zeros in place of data, and an editor a byte-order mark.
		line := bytes.Trim(lines.Bytes(), "\x00\ufeff \t")
		if len(line) == 0 || torn(line) {
			continue
		}
		if err := visit(fmt.Sprintf("%s line %d", path, number), line); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// torn reports a line whose writing was cut short. Its Put never returned, so
// the flow did not move past the message, and a whole letter follows.
func torn(line []byte) bool {
	return errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}
