package broadcast

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
)

// Whatever came before, and however it is cut, a state arrives whole.
func FuzzParts(f *testing.F) {
	f.Add("node 7 0 3\nnode 7 1 3\nother 1 0 1\nother 2 0 9\nnode x", []byte(`{"host":"a"}`), uint8(4))
	f.Fuzz(func(t *testing.T, earlier string, state []byte, size uint8) {
		var a assembler
		for header := range strings.Lines(earlier) {
			a.add(header, state)
		}
		parts := slices.Collect(slices.Chunk(s2.Encode(nil, state), int(size)+1))
		for i, part := range parts {
			_, sent, whole := a.add(fmt.Sprint("node 7 ", i, len(parts)), part)
			if whole != (i == len(parts)-1) {
				t.Fatalf("part %d of %d: whole is %t", i, len(parts), whole)
			}
			if got, err := sent.Bytes(); whole && (err != nil || !bytes.Equal(got, state)) {
				t.Errorf("%q became %q: %v", state, got, err)
			}
		}
		held := 0
		for _, p := range a.unfinished {
			held += len(p.data)
		}
		if held != a.held {
			t.Errorf("%d bytes are held, and %d counted", held, a.held)
		}
	})
}
