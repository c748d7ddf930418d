package replica

import (
	"math"
	"slices"
	"sync"

	"github.com/streamreplicator/sr/connector"
)

const open = math.MaxUint64

// valve can keep messages from the driver for a moment, so that both streams can be counted at one sequence.
type valve struct {
	pass func([]*connector.Message)

	mu sync.Mutex
	// limit is the last sequence that may pass.
	limit uint64
	held  []*connector.Message
}

func newValve(pass func([]*connector.Message)) *valve { return &valve{pass: pass, limit: open} }

func (v *valve) queue(msgs []*connector.Message) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.limit == open {
		v.pass(msgs)
		return
	}
	v.held = append(v.held, msgs...)
	v.release()
}

func (v *valve) stopAfter(seq uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.limit = seq
	v.release()
}

func (v *valve) release() {
	count := slices.IndexFunc(v.held, func(m *connector.Message) bool { return m.Position.Seq > v.limit })
	if count < 0 {
		v.pass(v.held)
		v.held = nil
		return
	}
	v.pass(v.held[:count])
	v.held = v.held[count:]
}
