package fill

import (
	"context"
	"sync"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/snapshot"
)

const (
	// Half of budgetSize is below the 64 MiB at which a server drops a slow client, and snapshots' windows take no more.
	budgetSize = 120 << 20
	// baseCost is for the buffers that even an empty fill has.
	baseCost = 512 << 10
	// decoderCost is for a block of the snapshot, compressed and not.
	decoderCost = 2 << 20
	minWindow   = 64 << 10
	// fairWindow is the least that a large fill starts with.
	fairWindow = 2 << 20
)

// Budget bounds the memory of all the fills that share it, and has them take turns where a server needs that. Its zero value is ready for use.
type Budget struct {
	mu   sync.Mutex
	used int
	// freed, unless it is nil, is closed when memory is given back.
	freed chan struct{}

	turns turns
}

// need is the memory that a fill has to have, and can use.
type need struct{ buffers, leastAhead, mostAhead int }

func needOf(source *js.StreamInfo, isPaced bool) need {
	size := int(min(source.State.Bytes, budgetSize))
	least, most := min(size, fairWindow), size
	if !hasArchive(source) { // its server may not let the window be chosen
		least = min(size, snapshot.FixedWindow)
	}
	if isPaced { // it may take days, and should leave room for others
		most = least
	}
	return need{baseCost + min(size, blockSize) + min(2*size, decoderCost), 2 * max(least, minWindow), 2 * max(most, minWindow)}
}

// grant is a fill's part of a budget.
type grant struct {
	// ahead is how many bytes a scan may read ahead.
	ahead   int
	release func()
}

// window is a snapshot's. It is smaller, since a server sends it all at once, however thin the link.
func (g grant) window() int { return min(g.ahead/2, snapshot.MaxWindow) }

// take waits until there is room. It leaves a third of what is free, so that one large fill does not hold up the rest.
func (b *Budget) take(ctx context.Context, n need) (grant, error) {
	for {
		b.mu.Lock()
		if free := budgetSize - b.used - n.buffers; free >= n.leastAhead {
			ahead := min(max(free*2/3, n.leastAhead), n.mostAhead)
			b.used += n.buffers + ahead
			b.mu.Unlock()
			return grant{ahead, func() { b.give(n.buffers + ahead) }}, nil
		}
		if b.freed == nil {
			b.freed = make(chan struct{})
		}
		freed := b.freed
		b.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return grant{}, context.Cause(ctx)
		}
	}
}

func (b *Budget) give(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= size
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}
