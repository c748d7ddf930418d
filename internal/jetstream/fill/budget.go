package fill

import (
	"context"
	"sync"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/snapshot"
)

const (
	// budgetSize also keeps the windows on a connection below the 64 MiB at which a server drops a slow client.
	budgetSize = 64 << 20
	// baseCost is for the buffers that even an empty fill has.
	baseCost = 512 << 10
	// decoderCost is for a block of the snapshot, compressed and not.
	decoderCost = 2 << 20
	minWindow   = 64 << 10
	// fairWindow is the least that a large fill starts with.
	fairWindow = 2 << 20
)

// Budget bounds the memory of all the fills that share it. Its zero value is ready for use.
type Budget struct {
	mu   sync.Mutex
	used int
	// freed, unless it is nil, is closed when memory is given back.
	freed chan struct{}
}

// need is the memory that a fill has to have, and can use.
type need struct{ buffers, leastWindow, mostWindow int }

func needOf(source *js.StreamInfo, isPaced bool) need {
	size := int(min(source.State.Bytes, snapshot.MaxWindow))
	n := need{buffers: baseCost + min(size, blockSize) + min(2*size, decoderCost), mostWindow: max(size, minWindow)}
	if isPaced { // it may take days, and should leave room for others
		n.mostWindow = min(n.mostWindow, fairWindow)
	}
	n.leastWindow = min(n.mostWindow, fairWindow)
	if jsapi.Level(source) < jsapi.LevelBatches { // its server may not let the window be chosen
		n.leastWindow = max(n.leastWindow, min(size, snapshot.FixedWindow))
		n.mostWindow = max(n.mostWindow, n.leastWindow)
	}
	return n
}

// grant is a fill's part of a budget.
type grant struct {
	window  int
	release func()
}

// take waits until there is room. It leaves a third of what is free, so that one large fill does not hold up the rest.
func (b *Budget) take(ctx context.Context, n need) (grant, error) {
	for {
		b.mu.Lock()
		if free := budgetSize - b.used - n.buffers; free >= n.leastWindow {
			window := min(max(free*2/3, n.leastWindow), n.mostWindow)
			b.used += n.buffers + window
			b.mu.Unlock()
			return grant{window, func() { b.give(n.buffers + window) }}, nil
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
