// Package buffer shares one memory budget among the flows of a replicator.
//
// A flow with work gets an equal part of the budget, and a quiet one a small
// allowance. A flow that is stuck keeps what it holds but cannot starve the
// others: each may always use a quarter of its part, so the budget can be
// passed by that much.
package buffer

import "sync/atomic"

// minAllowance is the least that a flow may hold, however many there are.
const minAllowance = 64 << 10

// Pool is the budget.
type Pool struct {
	size, held, shares, busy atomic.Int64
}

// Resize sets the budget, in bytes.
func (p *Pool) Resize(size int64) { p.size.Store(size) }

// Share is one flow's claim on the pool.
type Share struct {
	pool    *Pool
	held    atomic.Int64
	backlog atomic.Bool
	busy    atomic.Bool
}

// Join adds a flow, which holds nothing yet.
func (p *Pool) Join() *Share {
	p.shares.Add(1)
	return &Share{pool: p}
}

// Leave gives back all that the share holds. It must not be used afterwards.
func (s *Share) Leave() {
	s.Add(-int(s.held.Load()))
	s.setBusy(false)
	s.pool.shares.Add(-1)
}

// Add counts bytes as held, or as given back when negative.
func (s *Share) Add(bytes int) {
	s.held.Add(int64(bytes))
	s.pool.held.Add(int64(bytes))
}

// SetBacklog says whether the source has more waiting.
func (s *Share) SetBacklog(backlog bool) { s.backlog.Store(backlog) }

// Limit is how much the flow may hold in all, for now.
func (s *Share) Limit() int {
	p, held := s.pool, s.held.Load()
	size := p.size.Load()
	allowance := max(size/max(p.shares.Load(), 1), minAllowance)
	busy := s.backlog.Load() || held > allowance/2
	s.setBusy(busy)
	if !busy {
		return int(allowance)
	}
	part := size / max(p.busy.Load(), 1)
	return int(max(min(part, size-p.held.Load()+held), part/4, minAllowance))
}

// Ahead says how many more bytes a source may be asked for, given whether it has more waiting.
// least says that one message must be fetched even if it is larger than that.
func (s *Share) Ahead(backlog bool) (bytes int, least bool) {
	s.SetBacklog(backlog)
	limit, held := s.Limit(), s.Held()
	return limit - held, held < limit/2
}

// Room is how much more the flow may take. It is negative past the limit.
func (s *Share) Room() int { return s.Limit() - s.Held() }

// Held is what the flow holds.
func (s *Share) Held() int { return int(s.held.Load()) }

func (s *Share) setBusy(busy bool) {
	if s.busy.Swap(busy) == busy {
		return
	}
	if busy {
		s.pool.busy.Add(1)
	} else {
		s.pool.busy.Add(-1)
	}
}
