package idtrack

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// maxFileSize is the largest state file that is read: some 50 million senders.
const maxFileSize int64 = 8 << 30

// ErrDamaged is wrapped by the error for a file that was read, but holds no table.
var ErrDamaged = errors.New("not a valid state file")

// File is the path of a state file. Its key Items is what Choria Stream
// Replicator reads and writes; that tool ignores the other key, Progress.
type File string

// FileIn returns the state file of a flow.
func FileIn(folder, stream, flow string) File {
	// A database's name, unlike a stream's, may hold a separator.
	name := strings.NewReplacer("/", "%2F", `\`, "%5C").Replace(stream + "_" + flow + ".json")
	return File(filepath.Join(folder, name))
}

type progress struct {
	Mark
	Delivered uint64  `json:"delivered,omitempty"`
	Events    []Event `json:"undelivered,omitempty"`
}

// Read returns the table in the file.
func (f File) Read() (State, error) {
	file, err := os.Open(string(f))
	if err != nil {
		return State{}, err
	}
	defer file.Close()
	var text strings.Builder
	if info, err := file.Stat(); err == nil && info.Size() <= maxFileSize {
		text.Grow(int(info.Size()))
	} else if err == nil {
		return State{}, fmt.Errorf("%s is larger than %d GiB", f, maxFileSize>>30)
	}
	if _, err := io.Copy(&text, io.LimitReader(file, maxFileSize)); err != nil {
		return State{}, err
	}
	state, err := parseState(strings.TrimPrefix(text.String(), "\uFEFF"))
	if err != nil {
		return State{}, fmt.Errorf("%s is %w: %w", f, ErrDamaged, err)
	}
	return state, nil
}

func parseState(text string) (State, error) {
	// gjson takes any text, and its own check does not bound the depth. Unmarshal says what is wrong.
	if !json.Valid([]byte(text)) {
		return State{}, json.Unmarshal([]byte(text), &struct{}{})
	}
	var entries []Entry
	var p progress
	err := errors.New("it has no Items")
	var progressErr error
	gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
		switch strings.ToLower(key.Str) {
		case "items":
			entries, err = parseItems(value)
		case "progress":
			progressErr = json.Unmarshal([]byte(value.Raw), &p)
		}
		return true
	})
	return State{Mark: p.Mark, Entries: slices.Values(entries), Events: p.Events, Delivered: p.Delivered}, errors.Join(err, progressErr)
}

func parseItems(items gjson.Result) (entries []Entry, err error) {
	if items.Type == gjson.Null {
		return nil, nil
	}
	if !items.IsObject() {
		return nil, errors.New("its Items are not a JSON object")
	}
	const typicalSize = 100
	entries = make([]Entry, 0, len(items.Raw)/typicalSize)
	items.ForEach(func(name, item gjson.Result) bool {
		var e Entry
		if e, err = parseEntry(item); err != nil {
			err = fmt.Errorf("sender %.100q: %w", name.Str, err)
		} else if checkName(name.Str) == nil { // the old tool kept names that are not tracked here
			e.Name = strings.Clone(name.Str)
			entries = append(entries, e)
		}
		return err == nil
	})
	return entries, err
}

// Write replaces the file, atomically: a crash leaves the old table or the new.
func (f File) Write(s State) (err error) {
	folder := filepath.Dir(string(f))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder, f.draftPrefix())
	if err != nil {
		return err
	}
	if err = errors.Join(writeState(draft, s), draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), string(f))
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // RemoveDrafts has another try
	}
	return err
}

func writeState(w io.Writer, s State) error {
	out := bufio.NewWriterSize(w, 256<<10) // it keeps its first error for Flush
	line, comma := []byte(`{"Items":{`), ""
	for e := range s.Entries {
		line = gjson.AppendJSONString(append(line, comma...), e.Name)
		line = append(e.appendOpen(append(line, ':')), '}')
		_, _ = out.Write(line)
		line, comma = line[:0], ","
	}
	rest, err := json.Marshal(progress{Mark: s.Mark, Delivered: s.Delivered})
	if err != nil {
		return err
	}
	line = append(append(line, `},"Progress":`...), rest[:len(rest)-1]...)
	opening := `,"undelivered":[`
	for _, e := range s.Events {
		_, _ = out.Write(e.appendJSON(append(line, opening...)))
		line, opening = out.AvailableBuffer(), ","
	}
	if len(s.Events) > 0 {
		line = append(line, ']')
	}
	_, _ = out.Write(append(line, "}}\n"...))
	return out.Flush()
}

func (f File) draftPrefix() string { return "." + filepath.Base(string(f)) + ".draft-" }

// RemoveDrafts removes what crashes in the middle of a Write have left, as far as it can.
func (f File) RemoveDrafts() {
	folder := filepath.Dir(string(f))
	files, _ := os.ReadDir(folder)
	for _, file := range files {
		if strings.HasPrefix(file.Name(), f.draftPrefix()) {
			_ = os.Remove(filepath.Join(folder, file.Name()))
		}
	}
}

// SetAside renames the file so that nothing reads or overwrites it, and returns its new path.
func (f File) SetAside(now time.Time) (string, error) {
	path := string(f) + ".damaged-" + now.UTC().Format("20060102T150405.000000000Z")
	return path, os.Rename(string(f), path)
}
