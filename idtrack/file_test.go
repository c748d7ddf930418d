package idtrack

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func clock(t *testing.T, text string) Time {
	at, err := time.Parse(time.RFC3339, "2027-01-02T"+text+"Z")
	natstest.Must(t, err)
	return At(at)
}

func readFile(t testing.TB, path string) []byte {
	text, err := os.ReadFile(path)
	natstest.Must(t, err)
	return text
}

func TestTheOldToolsFileLoads(t *testing.T) {
	original := readFile(t, "testdata/choria.json")
	var indented bytes.Buffer
	natstest.Must(t, json.Indent(&indented, original, "", "\t"))
	edited := "\uFEFF" + strings.ReplaceAll(indented.String(), "\n", "\r\n")

	for _, text := range []string{string(original), edited} {
		file := FileIn(t.TempDir(), "S", "f")
		natstest.Must(t, os.WriteFile(string(file), []byte(text), 0o600))
		state, err := file.Read()
		natstest.Must(t, err)
		requireSame(t, state, State{Entries: slices.Values([]Entry{
			{Name: "n1", Seen: clock(t, "06:13:54.28051941"), Copied: clock(t, "06:13:54.280644761"), Advised: true, Size: 222},
			{Name: "n2.example.net", Seen: clock(t, "06:14:00"), Size: 1500},
		})})
	}
}

func TestTheFileKeepsItsFormat(t *testing.T) {
	table := NewTable(Rules{Warn: 30 * time.Minute, Forget: time.Hour, MaxSenders: 9, MaxEvents: 9})
	table.Observe(Sighting{Name: "n1", At: clock(t, "06:00:00.5"), Size: 222, Copied: true}, Sighting{Name: `né "2"`, At: clock(t, "06:40:00"), Seq: 9, Size: 7})
	table.Delivered(2)
	folder := filepath.Join(t.TempDir(), "state")
	natstest.Must(t, FileIn(folder, "DATA", "EAST").Write(table.Snapshot()))

	path := filepath.Join(folder, "DATA_EAST.json")
	if got := readFile(t, path); !bytes.Equal(got, readFile(t, "testdata/golden.json")) {
		t.Fatalf("wrote %s", got)
	}
	for path, want := range map[string]os.FileMode{folder: 0o700, path: 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func drawState(t *rapid.T) State {
	names := rapid.SliceOfDistinct(rapid.StringN(1, 20, -1), rapid.ID).Draw(t, "names")
	at := func() Time { return Time(rapid.Int64Range(0, 4e18).Draw(t, "time")) }
	s := State{Mark: Mark{Through: at(), Seq: rapid.Uint64().Draw(t, "seq"), Epoch: at(), Muted: at()}}
	var entries []Entry
	for i, name := range names {
		entries = append(entries, Entry{Name: name, Seen: at(), Copied: at(), Size: rapid.Uint32Max(1<<30).Draw(t, "size"), Advised: i%2 == 0})
		s.Events = append(s.Events, Event{Name: name, At: at(), Seen: at(), Number: uint64(i), Kind: Kind(i) % Kinds})
	}
	s.Entries = slices.Values(entries)
	return s
}

// oldItem is an entry as the old tool declares it.
type oldItem struct {
	Seen, Copied time.Time
	Advised      bool
	Size         float64
	Value        string
}

func (o oldItem) entry(name string) Entry {
	return Entry{Name: name, Seen: At(o.Seen), Copied: At(o.Copied), Advised: o.Advised, Size: uint32(o.Size)}
}

func TestWhatIsWrittenReadsBackHereAndInTheOldTool(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawState(t)
		var text bytes.Buffer
		if err := writeState(&text, want); err != nil {
			t.Fatal(err)
		}
		got, err := parseState(text.Bytes(), true)
		if err != nil {
			t.Fatal(err)
		}
		requireSame(t, got, want)

		var old struct{ Items map[string]oldItem }
		if err := json.Unmarshal(text.Bytes(), &old); err != nil {
			t.Fatal(err)
		}
		for e := range want.Entries {
			var gossip oldItem
			err := json.Unmarshal(e.AppendJSON(nil), &gossip)
			if err != nil || old.Items[e.Name].entry(e.Name) != e || gossip.entry(gossip.Value) != e {
				t.Fatalf("%+v reads as %+v and %+v: %v", e, old.Items[e.Name], gossip, err)
			}
		}
	})
}

func TestDamageIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		``:                                      "unexpected end",
		`{"Items":{"n1":{"seen":"2027`:          "byte 28: unexpected end",
		`[]`:                                    "no Items",
		`{"Items":[1]}`:                         "not a JSON object",
		`{"Items":{"n1":{"seen":"noon"}}}`:      `sender "n1": seen is "noon", not an RFC 3339 time`,
		`{"Items":{},"Progress":{"through":1}}`: "through",
		strings.Repeat("[", 1<<20):              "depth",
	} {
		file := FileIn(t.TempDir(), "S", "f")
		natstest.Must(t, os.WriteFile(string(file), []byte(text), 0o600))
		if _, err := file.Read(); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: %v", text, err)
		}
	}
}

func TestAFilePastTheLimitIsRefusedUnread(t *testing.T) {
	file := FileIn(t.TempDir(), "S", "f")
	natstest.Must(t, os.WriteFile(string(file), nil, 0o600))
	natstest.Must(t, os.Truncate(string(file), maxFileSize+1))
	if _, err := file.Read(); err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "8 GiB") {
		t.Fatal(err)
	}
}

func TestSendersAreReadWithoutTheEvents(t *testing.T) {
	table, file := NewTable(Rules{Warn: time.Hour, Forget: time.Hour, MaxSenders: 1, MaxEvents: 1}), FileIn(t.TempDir(), "S", "f")
	table.Observe(Sighting{Name: "n1", At: 1})
	state := table.Snapshot()
	state.Events = slices.Repeat(state.Events, 1000)
	natstest.Must(t, file.Write(state))
	allocations := testing.AllocsPerRun(1, func() {
		if senders, err := file.Senders(); err != nil || len(slices.Collect(senders)) != 1 {
			t.Fatal(err)
		}
	})
	if allocations >= 1000 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestNoDraftOutlivesAWriteOrACrash(t *testing.T) {
	folder := t.TempDir()
	file := FileIn(folder, "S", "f")
	onlyTheFile := func() {
		t.Helper()
		if files, err := os.ReadDir(folder); err != nil || len(files) != 1 || files[0].Name() != "S_f.json" {
			t.Fatal(files, err)
		}
	}
	natstest.Must(t, file.Write(NewTable(smallRules()).Snapshot()))
	onlyTheFile()
	natstest.Must(t, os.Mkdir(file.drafts(), 0o700))
	natstest.Must(t, os.WriteFile(filepath.Join(file.drafts(), "1"), []byte(`{"Ite`), 0o600))
	file.RemoveDrafts()
	onlyTheFile()
}

func TestAStreamsNameCannotLeaveTheFolder(t *testing.T) {
	if file := FileIn("state", "../db/x", "f"); filepath.Dir(string(file)) != "state" {
		t.Fatal(file)
	}
}

func TestFramesOfAnySizeCarryAState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawState(t)
		var a assembly
		err := encodeState(want, frame{to: position{1, 2}}, rapid.IntRange(64, 300).Draw(t, "size"), func(sent frame) error {
			f, err := decodeFrame(sent.encode())
			if err == nil && !a.add(f) || a.add(f) {
				t.Fatalf("frame %d was not taken exactly once", f.part)
			}
			return err
		})
		got, _, decodeErr := decodeState(a.data)
		if err != nil || decodeErr != nil {
			t.Fatal(err, decodeErr)
		}
		requireSame(t, got, want)
	})
}

// exercise shows that whatever was read leaves a table that works.
func exercise(t *testing.T, s State) {
	table := NewTable(smallRules())
	table.Adopt(s)
	table.Advance(latest + 100)
	var text bytes.Buffer
	natstest.Must(t, writeState(&text, table.Snapshot()))
	if _, err := parseState(text.Bytes(), true); err != nil || table.Stats().Senders != 0 {
		t.Fatalf("%s: %v", &text, err)
	}
}

func FuzzStateFile(f *testing.F) {
	f.Add(string(readFile(f, "testdata/choria.json")))
	f.Add(string(readFile(f, "testdata/golden.json")))
	f.Add(`{"items":null}`)
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := parseState([]byte(text), true); err == nil {
			exercise(t, s)
		}
	})
}

func FuzzEntry(f *testing.F) {
	f.Add([]byte(`{"seen":"2027-01-02T06:13:54Z","copied":null,"size":2,"advised":true,"value":"n1"}`))
	f.Add([]byte(`{"value":"\u0000","size":-1e99}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if e, err := ParseEntry(text); err == nil {
			if again, err := ParseEntry(e.AppendJSON(nil)); err != nil || again != e {
				t.Fatalf("%+v came back as %+v: %v", e, again, err)
			}
		}
	})
}

func FuzzFrame(f *testing.F) {
	table := NewTable(smallRules())
	table.Observe(Sighting{Name: "a", At: 1}, Sighting{Name: "b", At: 20})
	natstest.Must(f, encodeState(table.Snapshot(), frame{}, 1000, func(sent frame) error { f.Add(sent.encode()); return nil }))
	f.Fuzz(func(t *testing.T, b []byte) {
		if frame, err := decodeFrame(b); err == nil {
			if s, _, err := decodeState(frame.data); err == nil {
				exercise(t, s)
			}
		}
	})
}
