package changes

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

const (
	samplePage  = "{\"results\":[\n\n" + `{"seq":null,"id":"a","changes":[{"rev":"1-x"}],"doc":{"_id":"a"}}` + "\n],\n\"last_seq\":\"1-g\",\"pending\":0}"
	sampleLines = `{"seq":"1::2","id":"a","changes":[{"rev":"1-x"}],"removed":["c"]}` + "\n\n" + `{"last_seq":7}`
	sampleParts = "--b\r\nContent-Type: application/json\r\n\r\n{\"_id\":\"a\"}\r\n" +
		"--b\r\nContent-Type: multipart/related; boundary=c\r\n\r\n--c\r\n\r\n{\"_id\":\"b\"}\r\n--c\r\n\r\nbytes\r\n--c--\r\n--b--\r\n"
)

func TestAPageIsReadWholeOrFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids := rapid.SliceOfN(rapid.String(), 0, 5).Draw(t, "ids")
		rows := []row{}
		for _, id := range ids {
			rows = append(rows, row{ID: id})
		}
		page, err := json.MarshalIndent(map[string]any{"results": rows, "last_seq": uint64(1<<63 + 1), "other": []int{1}}, "", "\n")
		if err != nil {
			t.Fatal(err)
		}
		size := len(page)
		if rapid.Bool().Draw(t, "cut") {
			size = rapid.IntRange(0, size-1).Draw(t, "size")
		}

		var got []string
		end, err := readResults(iotest.OneByteReader(bytes.NewReader(page[:size])), func(r *row) error {
			got = append(got, r.ID)
			return nil
		})
		if (err == nil) != (size == len(page)) || errors.Is(err, io.EOF) || !slices.Equal(got, ids[:len(got)]) {
			t.Fatalf("%d of %d bytes gave %q, %v", size, len(page), got, err)
		}
		if err == nil && (len(got) != len(ids) || end.LastSeq != "9223372036854775809") {
			t.Fatalf("got %q up to %s", got, end.LastSeq)
		}
	})
}

func TestAFeedsOwnErrorIsReported(t *testing.T) {
	const failure = `{"error":"timeout","reason":"no shard"}`
	ignore := func(*row) error { return nil }
	_, inPage := readResults(strings.NewReader(failure), ignore)
	_, inLines := readLines(strings.NewReader(failure), ignore)
	for _, err := range []error{inPage, inLines} {
		if err == nil || !strings.Contains(err.Error(), "timeout: no shard") {
			t.Errorf("got %v", err)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

// It runs alone: under the race detector its buffers stall the other tests' heartbeats.
func TestARowHasALimit(t *testing.T) {
	_, err := readLines(io.MultiReader(strings.NewReader(`{"id":"big","doc":{"_id":"big","text":"`), endless{}), nil)
	if err == nil || !strings.Contains(err.Error(), `document "big" is larger than the limit of 64 MiB`) {
		t.Fatalf("got %v", err)
	}
}

func TestADocumentIsPassedOnAsItIs(t *testing.T) {
	const doc = `{"_id": "a", "n":1e400,"n":9007199254740993, "half":"\ud83d", "raw":"` + "\xff" + `<é>"}`
	var got []string
	_, err := readLines(strings.NewReader(`{"id":"a","doc":`+doc+"}"), func(r *row) error {
		got = append(got, string(r.Doc))
		return nil
	})
	if err != nil || !slices.Equal(got, []string{doc}) {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestMultipartDocumentsWithAttachments(t *testing.T) {
	var got []string
	err := readBulk("multipart/mixed; boundary=b", strings.NewReader(sampleParts), func(doc []byte) error {
		got = append(got, string(doc))
		return nil
	})
	if err != nil || !slices.Equal(got, []string{`{"_id":"a"}`, `{"_id":"b"}`}) {
		t.Fatalf("got %q, %v", got, err)
	}
}

// No reply may pass for the end of the source, or give a document that is not JSON.
func FuzzReplies(f *testing.F) {
	for _, seed := range []string{samplePage, sampleLines, sampleParts, `[{"seq":1}][]`, `{"results":[{"docs":[{"ok":{}}]}]}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		visitDoc := func(doc []byte) error {
			if doc != nil && !json.Valid(doc) {
				t.Fatalf("not JSON: %q", doc)
			}
			return nil
		}
		visit := func(r *row) error { return visitDoc(r.Doc) }
		_, page := readResults(bytes.NewReader(reply), visit)
		_, lines := readLines(bytes.NewReader(reply), visit)
		err := errors.Join(page, lines, readArrays(bytes.NewReader(reply), visit),
			readBulk(jsonType, bytes.NewReader(reply), visitDoc), readBulk("multipart/mixed; boundary=b", bytes.NewReader(reply), visitDoc))
		if errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
	})
}
