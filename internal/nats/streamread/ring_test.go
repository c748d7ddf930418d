package streamread

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestARingNeverLendsAByteTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := ring{size: rapid.IntRange(0, 100).Draw(t, "size")}
		lent := map[uint64][]byte{}
		for seq := range uint64(200) {
			size := rapid.IntRange(1, 40).Draw(t, "message")
			piece := r.lend(seq, size)
			if piece != nil {
				lent[seq] = append(piece, bytes.Repeat([]byte{byte(seq)}, size)...)
			} else if len(lent) == 0 && size <= r.size {
				t.Fatalf("an empty ring of %d bytes refused %d", r.size, size)
			}

			done := seq - min(seq, rapid.Uint64Range(0, 10).Draw(t, "behind"))
			r.takeBack(done)
			for owner, piece := range lent {
				if bytes.Count(piece, []byte{byte(owner)}) != len(piece) {
					t.Fatalf("message %d was overwritten: %v", owner, piece)
				}
				if owner <= done {
					delete(lent, owner)
				}
			}
		}
	})
}
