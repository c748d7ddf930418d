package lanes

import "container/heap"

// oldestFirst gives lanes by the arrival of their heads. Most come in that
// order already, and only the others pay for a heap.
type oldestFirst struct {
	inOrder []*lane
	others  laneHeap
}

func (o *oldestFirst) push(l *lane) {
	if last := len(o.inOrder) - 1; last < 0 || o.inOrder[last].arrival < l.arrival {
		o.inOrder = append(o.inOrder, l)
	} else {
		heap.Push(&o.others, l)
	}
}

// peek returns the oldest, or nil.
func (o *oldestFirst) peek() *lane {
	switch {
	case len(o.others) > 0 && (len(o.inOrder) == 0 || o.others[0].arrival < o.inOrder[0].arrival):
		return o.others[0]
	case len(o.inOrder) > 0:
		return o.inOrder[0]
	}
	return nil
}

func (o *oldestFirst) pop() *lane {
	oldest := o.peek()
	if len(o.inOrder) > 0 && o.inOrder[0] == oldest {
		o.inOrder[0], o.inOrder = nil, o.inOrder[1:]
	} else {
		heap.Pop(&o.others)
	}
	return oldest
}

type laneHeap []*lane

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].arrival < h[j].arrival }
func (h laneHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *laneHeap) Push(l any)        { *h = append(*h, l.(*lane)) }

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
