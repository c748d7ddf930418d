package idtrack

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unsafe"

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
func (f File) Read() (State, error) { return f.read(true) }

// Senders returns the file's entries, and spends no time on the events that wait in it.
func (f File) Senders() (iter.Seq[Entry], error) {
	state, err := f.read(false)
	return state.Entries, err
}

func (f File) read(withProgress bool) (State, error) {
	file, err := os.Open(string(f))
	if err != nil {
		return State{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return State{}, err
	}
	if info.Size() > maxFileSize {
		return State{}, fmt.Errorf("%s is larger than %d GiB", f, maxFileSize>>30)
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := text.ReadFrom(io.LimitReader(file, maxFileSize)); err != nil {
		return State{}, err
	}
	state, err := parseState(bytes.TrimPrefix(text.Bytes(), []byte("\uFEFF")), withProgress)
	if err != nil {
		return State{}, fmt.Errorf("%s is %w: %w", f, ErrDamaged, err)
	}
	return state, nil
}

func parseState(text []byte, withProgress bool) (State, error) {
	// gjson takes any text, and its own check does not bound the depth. This one takes as long as the rest, so it runs beside it.
	valid := make(chan bool, 1)
	go func() { valid <- json.Valid(text) }()

	var entries []Entry
	var p progress
	err := errors.New("it has no Items")
	var progressErr error
	whole := gjson.Parse(unsafe.String(unsafe.SliceData(text), len(text))) //nolint:gosec // nothing changes text, and what is kept of it is cloned
	whole.ForEach(func(key, value gjson.Result) bool {
		switch name := strings.ToLower(key.Str); {
		case name == "items":
			entries, err = parseItems(value)
		case name == "progress" && withProgress:
			progressErr = json.Unmarshal([]byte(value.Raw), &p)
		}
		return true
	})
	if !<-valid {
		return State{}, syntaxError(text)
	}
	return State{Mark: p.Mark, Entries: slices.Values(entries), Events: p.Events, Delivered: p.Delivered}, errors.Join(err, progressErr)
}

func syntaxError(text []byte) error {
	err := json.Unmarshal(text, &struct{}{})
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("byte %d: %w", syntax.Offset, err)
	}
	return err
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
	if err := os.MkdirAll(f.drafts(), 0o700); err != nil {
		return err
	}
	defer os.Remove(f.drafts()) // it stays while another process has a draft there
	draft, err := os.CreateTemp(f.drafts(), "")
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

// drafts is a folder of the file's own, so that clearing it takes no search among other flows' files.
func (f File) drafts() string {
	folder, name := filepath.Split(string(f))
	return folder + "." + name + ".drafts"
}

// RemoveDrafts removes what crashes in the middle of a Write have left, as far as it can.
func (f File) RemoveDrafts() { _ = os.RemoveAll(f.drafts()) }

// SetAside renames the file so that nothing reads or overwrites it, and returns its new path.
func (f File) SetAside(now time.Time) (string, error) {
	path := string(f) + ".damaged-" + now.UTC().Format("20060102T150405.000000000Z")
	return path, os.Rename(string(f), path)
}
