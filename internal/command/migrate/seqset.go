package migrate

import (
	"iter"
	"maps"
	"math/bits"
	"slices"
)

const seqsPerPage = 4096

// seqSet is a set of sequences, at a bit for each.
type seqSet map[uint64]*[seqsPerPage / 64]uint64

func (s seqSet) has(seq uint64) bool {
	page := s[seq/seqsPerPage]
	return page != nil && page[seq%seqsPerPage/64]&(1<<(seq%64)) != 0
}

func (s seqSet) add(seq uint64) {
	page := s[seq/seqsPerPage]
	if page == nil {
		page = new([seqsPerPage / 64]uint64)
		s[seq/seqsPerPage] = page
	}
	page[seq%seqsPerPage/64] |= 1 << (seq % 64)
}

// take removes seq, and reports whether it was there.
func (s seqSet) take(seq uint64) bool {
	if !s.has(seq) {
		return false
	}
	s[seq/seqsPerPage][seq%seqsPerPage/64] &^= 1 << (seq % 64)
	return true
}

func (s seqSet) overlaps(other seqSet) bool {
	for number, page := range s {
		if theirs := other[number]; theirs != nil {
			for i := range page {
				if page[i]&theirs[i] != 0 {
					return true
				}
			}
		}
	}
	return false
}

// all gives the sequences in order. The one that was just given may be taken out.
func (s seqSet) all() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, number := range slices.Sorted(maps.Keys(s)) {
			for i, word := range s[number] {
				for ; word != 0; word &= word - 1 {
					if !yield(number*seqsPerPage + uint64(i*64+bits.TrailingZeros64(word))) {
						return
					}
				}
			}
		}
	}
}

func (s seqSet) count() (count uint64) {
	for range s.all() {
		count++
	}
	return count
}
