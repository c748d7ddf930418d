package jetstream

import (
	"context"
	"strings"
	"time"

	"github.com/streamreplicator/sr/connector"
)

const (
	// A backlog of longBacklog bytes repays a second connection, if that is made within leaderPatience.
	longBacklog    = 32 << 20
	leaderPatience = 2 * time.Second
)

// moveToLeader writes a long backlog straight to the stream's leader, if that is among the flow's
// URLs. Any other server would pass each copy on, which costs the cluster a tenth more.
func (w *writer) moveToLeader(ctx context.Context) {
	endpoint := w.env.Flow.Target()
	if !w.marks() || !w.fast || w.info.Cluster == nil || !strings.Contains(endpoint.URL, ",") || w.from.backlogBytes() < longBacklog {
		return
	}
	leader := w.info.Cluster.Leader
	if leader == "" || leader == w.stream.Conn.ConnectedServerName() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, leaderPatience)
	defer cancel()
	conn, err := w.opts.Conns.GetNamed(ctx, endpoint, leader)
	if err != nil {
		w.env.Logger.Debug("writing through a server that is not the stream's leader", "reason", err)
		return
	}
	w.stream.Conn.Release()
	w.stream.Conn = conn
}

// backlogBytes is about the size of what was after the floor when the source was opened.
func (r *reader) backlogBytes() uint64 {
	state := &r.info.State
	count := min(state.Msgs, state.LastSeq-min(r.bookmark().Floor, state.LastSeq))
	return count * (state.Bytes/max(state.Msgs, 1) + connector.Overhead)
}
