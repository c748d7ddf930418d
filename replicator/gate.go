package replicator

import (
	"context"
	"sync"

	"github.com/streamreplicator/sr/config"
)

// maxOpening flows may look for their positions at once. A server queues the
// requests of many more for so long that all time out, and start over.
const maxOpening = 1024

// gate makes flows take turns at opening. Each pair of ends has its own, so that one out of reach holds up no other.
type gate chan struct{}

// route is the URLs of a flow's ends.
type route struct{ source, target string }

func routeOf(flow *config.Flow) route { return route{flow.SourceURL, flow.TargetURL} }

// enter waits for a turn. Leave may be called again.
func (g gate) enter(ctx context.Context) (leave func(), err error) {
	select {
	case g <- struct{}{}:
		return sync.OnceFunc(func() { <-g }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
