package migrate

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
