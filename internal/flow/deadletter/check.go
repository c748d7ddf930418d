package deadletter

import (
	"context"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// CheckSubject reports why a letter could not be stored on the flow's dead_letter subject. It changes nothing.
func CheckSubject(ctx context.Context, flow *config.Flow, pool *natsconn.Pool) error {
	s := newStream(flow, pool)
	conn, err := pool.Get(ctx, s.endpoint)
	if err != nil {
		return err
	}
	defer conn.Release()
	if err := s.check(ctx, conn); err != nil {
		return err
	}
	return conn.MayPublish(ctx, s.subject)
}
