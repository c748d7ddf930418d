package streamread

// ring lends pieces of one buffer to messages, which give them back in the order of their sequences.
type ring struct {
	// size is the buffer's. It is allocated at the first loan.
	size   int
	buffer []byte
	// loans are in the order that they were made.
	loans []loan
}

type loan struct {
	seq        uint64
	start, end int
}

// lend gives an empty slice with room for size bytes, or nil if no piece of that size is free.
func (r *ring) lend(seq uint64, size int) []byte {
	start, ok := r.findRoom(size)
	if !ok || size == 0 {
		return nil
	}
	if r.buffer == nil {
		r.buffer = make([]byte, r.size)
	}
	r.loans = append(r.loans, loan{seq, start, start + size})
	return r.buffer[start : start : start+size]
}

func (r *ring) findRoom(size int) (start int, ok bool) {
	if len(r.loans) == 0 {
		return 0, size <= r.size
	}
	oldest, newest := r.loans[0], r.loans[len(r.loans)-1]
	hasWrapped := newest.start < oldest.start
	switch {
	case hasWrapped:
		return newest.end, newest.end+size <= oldest.start
	case newest.end+size <= r.size:
		return newest.end, true
	}
	return 0, size <= oldest.start
}

// takeBack ends the loans to the messages up to a sequence.
func (r *ring) takeBack(seq uint64) {
	for len(r.loans) > 0 && r.loans[0].seq <= seq {
		r.loans = r.loans[1:]
	}
}
