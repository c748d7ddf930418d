package idtrack

import (
	"iter"
	"slices"
)

const pageSize = 512

// slots holds entries under small numbers. Its pages are copied on write, so a
// snapshot of millions of entries takes microseconds and can be read at leisure.
type slots struct {
	pages  []*[pageSize]Entry
	shared []bool // by page: a snapshot may be reading it
	free   []int32
	used   int32
}

func (s *slots) get(slot int32) Entry { return s.pages[slot/pageSize][slot%pageSize] }

func (s *slots) set(slot int32, e Entry) {
	page := slot / pageSize
	if s.shared[page] {
		own := *s.pages[page]
		s.pages[page], s.shared[page] = &own, false
	}
	s.pages[page][slot%pageSize] = e
}

func (s *slots) allocate() int32 {
	if last := len(s.free) - 1; last >= 0 {
		slot := s.free[last]
		s.free = s.free[:last]
		return slot
	}
	if s.used%pageSize == 0 {
		s.pages, s.shared = append(s.pages, new([pageSize]Entry)), append(s.shared, false)
	}
	s.used++
	return s.used - 1
}

func (s *slots) release(slot int32) {
	s.set(slot, Entry{})
	s.free = append(s.free, slot)
}

// snapshot returns the entries as they are now, whatever happens to them later.
func (s *slots) snapshot() iter.Seq[Entry] {
	pages := slices.Clone(s.pages)
	for page := range s.shared {
		s.shared[page] = true
	}
	return func(yield func(Entry) bool) {
		for _, page := range pages {
			for _, e := range page[:] {
				if e.Name != "" && !yield(e) {
					return
				}
			}
		}
	}
}

// journal lists the slots that have changed, each once, oldest first.
type journal struct {
	queue  []int32
	queued []bool
}

func (j *journal) note(slot int32) {
	for int(slot) >= len(j.queued) {
		j.queued = append(j.queued, false)
	}
	if !j.queued[slot] {
		j.queued[slot] = true
		j.queue = append(j.queue, slot)
	}
}

// take removes up to limit slots, and returns the entries that they hold now.
func (j *journal) take(limit int, from *slots) []Entry {
	count := min(limit, len(j.queue))
	entries := make([]Entry, 0, count)
	for _, slot := range j.queue[:count] {
		j.queued[slot] = false
		if e := from.get(slot); e.Name != "" {
			entries = append(entries, e)
		}
	}
	j.queue = j.queue[count:]
	if len(j.queue) == 0 {
		j.queue = nil
	}
	return entries
}
