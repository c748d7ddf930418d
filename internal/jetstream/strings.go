package jetstream

import "strings"

// stringSlab makes the short strings that every copy needs out of few allocations.
type stringSlab struct{ slab strings.Builder }

func (s *stringSlab) of(text []byte) string {
	if s.slab.Cap()-s.slab.Len() < len(text) {
		size := min(2*s.slab.Cap(), 8<<10) // an idle flow stays small
		s.slab.Reset()
		s.slab.Grow(max(size, len(text)))
	}
	start := s.slab.Len()
	s.slab.Write(text)
	return s.slab.String()[start:]
}
