package header

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"
)

func TestAHeaderIsFoundOnlyAtTheStartOfALine(t *testing.T) {
	block := []byte(Start + "X-Id: prefixed\r\nNote: Id: quoted\r\nId\r\nid: lower\r\nIds: longer\r\nId:\t first\r\nId:last \r\n" + End)
	if first, last := Get(block, "Id"), string(Last(block, "Id")); first != "first" || last != "last " {
		t.Errorf("the first is %q, and the last %q", first, last)
	}
	if Get(block, "Absent") != "" || Last(block, "Absent") != nil {
		t.Error("found a header that is not there")
	}
}

func TestDecodeKeepsWhatALibraryRefuses(t *testing.T) {
	for block, want := range map[string]map[string][]string{
		"":                                       nil,
		Start + End:                              {},
		Start + "no colon\r\nA: 1\r\n" + End:     {"no colon": {""}, "A": {"1"}},
		Start + "A: 1\r\n\r\nA: 2:3\r\n" + End:   {"A": {"1", "2:3"}},
		Start + "A: unended":                     {"A": {"unended"}},
		"NATS/1.0 503\r\n" + End:                 {"Status": {"503"}},
		"NATS/1.0 409 Batch Completed\r\n" + End: {"Status": {"409"}, "Description": {"Batch Completed"}},
	} {
		if got := Decode([]byte(block)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %q, want %q", block, got, want)
		}
	}
}

func TestEncodedHeadersAreReadBackHereAndByTheLibrary(t *testing.T) {
	name, value := rapid.StringMatching(`[A-Za-z][A-Za-z0-9_.-]{0,6}`), rapid.StringMatching(`([!-~]([ -~]{0,8}[!-~])?)?`)
	rapid.Check(t, func(t *rapid.T) {
		headers := rapid.MapOfN(name, rapid.SliceOfN(value, 1, 3), 1, 4).Draw(t, "headers")
		block := Encode(headers)
		if got := Decode(block); !Framed(block) || !reflect.DeepEqual(got, headers) {
			t.Fatalf("%q gives %q", block, got)
		}
		if got, err := nats.DecodeHeadersMsg(block); err != nil || !reflect.DeepEqual(map[string][]string(got), headers) {
			t.Fatalf("nats.go reads %q as %q, %v", block, got, err)
		}
	})
}

func FuzzEncodeMakesOneLineOfAHeader(f *testing.F) {
	f.Add("A", "1\r\nNats-Rollup: all")
	f.Add("A: 1\r\nB", "\xff\n")
	f.Fuzz(func(t *testing.T, name, value string) {
		block := Encode(map[string][]string{name: {value}})
		lines := slices.Collect(Lines(block))
		if len(lines) != 1 || bytes.ContainsAny(lines[0], "\r\n") {
			t.Fatalf("the lines are %q", lines)
		}
		escaped := EscapeName(name)
		if got, _, _ := Split(lines[0]); string(got) != escaped || strings.ContainsAny(escaped, " \t") {
			t.Errorf("the name is %q", got)
		}
		if want := len(Start) + LineSize(escaped, len(value)) + len(End); len(block) != want {
			t.Errorf("%q has %d bytes, want %d", block, len(block), want)
		}
	})
}

func FuzzValuesAgreesWithLines(f *testing.F) {
	f.Add([]byte(Start+"A: 1\r\nAA: 2\r\nA\r\n\r\nA:\r\n"+End), "A")
	f.Add([]byte("A: 1\r\nA: 2\nA: 3"), "A")
	f.Add([]byte(Start+"A: 1\r\n: 2\r\n"+End), "")
	f.Fuzz(func(t *testing.T, block []byte, name string) {
		if strings.ContainsAny(name, ":\r\n") {
			return
		}
		var want [][]byte
		for line := range Lines(block) {
			if lineName, value, hasColon := Split(line); hasColon && name != "" && string(lineName) == name {
				want = append(want, value)
			}
		}
		if got := slices.Collect(Values(block, name)); !slices.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
