package jetstream

import (
	"context"
	"strings"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

const (
	// A backlog of longBacklog bytes repays a second connection, if that is made within leaderTimeout.
	longBacklog   = 32 << 20
	leaderTimeout = 2 * time.Second
)

// moveToLeader writes a long backlog straight to the stream's leader, if that is among the flow's
// URLs. Any other server would pass each copy on, which costs the cluster a tenth more.
func (w *writer) moveToLeader(ctx context.Context) {
	endpoint, info := w.env.Flow.Target(), w.stream.Info
	if w.source == nil || info == nil || info.Cluster == nil || !info.Config.AllowBatchPublish || !strings.Contains(natsurl.Address(endpoint.URL), ",") {
		return
	}
	leader := info.Cluster.Leader
	if leader == "" || leader == w.api.Conn.ConnectedServerName() || backlogBytes(w.source) < longBacklog {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	conn, err := w.opts.Conns.GetNamed(ctx, endpoint, leader)
	if err != nil {
		w.env.Logger.Debug("writing through a server that is not the stream's leader", "reason", err)
		return
	}
	w.api.Conn.Release()
	w.api.Conn = conn
	w.stream = streamlog.On(w.api, info)
}

// backlogBytes is about the size of what was after the floor when the source was opened.
func backlogBytes(source connector.StreamReader) uint64 {
	state := &source.Stream().Info.State
	count := min(state.Msgs, state.LastSeq-min(source.Checkpoint().Floor, state.LastSeq))
	return count * (state.Bytes/max(state.Msgs, 1) + connector.Overhead)
}
