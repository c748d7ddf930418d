package lanes

import (
	"errors"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// handOverAfter is how long an elected flow's writer goes on trying a target that it cannot reach.
const handOverAfter = 3 * time.Second

// HandingOver returns results that end the attempt of an elected flow when the
// target stays out of reach, so that a standby, which may reach it, gets a turn.
func HandingOver(flow *config.Flow, results connector.Results) connector.Results {
	if flow.LeaderElectionName == "" {
		return results
	}
	return &handOver{Results: results, firstFault: map[*connector.Message]uint64{}}
}

type handOver struct {
	connector.Results

	mu sync.Mutex
	// successes counts the requests that stored something, and firstFault has
	// that count for each message that could not be delivered.
	successes  uint64
	firstFault map[*connector.Message]uint64
	// since is when the target went out of reach, or zero.
	since time.Time
}

func (h *handOver) Stored(msgs ...*connector.Message) {
	h.mu.Lock()
	h.successes, h.since = h.successes+1, time.Time{}
	for _, m := range msgs {
		delete(h.firstFault, m)
	}
	h.mu.Unlock()
	h.Results.Stored(msgs...)
}

func (h *handOver) Retrying(m *connector.Message, cause error) {
	if h.outOfReach(m, cause) {
		h.Failed(cause)
	} else {
		h.Results.Retrying(m, cause)
	}
}

func (h *handOver) outOfReach(m *connector.Message, cause error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !errors.Is(cause, connector.ErrUnreachable) {
		h.since = time.Time{}
		delete(h.firstFault, m)
		return false
	}
	if successes, known := h.firstFault[m]; known && successes != h.successes {
		return false // others have got through, so it is this message that breaks its connection
	}
	h.firstFault[m] = h.successes
	if h.since.IsZero() {
		h.since = time.Now()
	}
	return time.Since(h.since) >= handOverAfter
}
