package fill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// cleanupTime bounds each step after a failure, which may be a process that is stopping.
const cleanupTime = 2 * time.Second

// product is the stream that a fill makes.
type product struct {
	stream jsapi.Stream
	raw    json.RawMessage
	config js.StreamConfig
	format format
}

// check compares what the server has made with the count messages up to last that it was sent.
func (p *product) check(state *js.StreamState, last, count uint64) error {
	if state.LastSeq >= last && (state.Msgs >= count || p.mayDrop()) {
		return nil
	}
	return fmt.Errorf("target: the restored stream has %d messages up to sequence %d, but was sent %d up to %d", state.Msgs, state.LastSeq, count, last)
}

// mayDrop reports whether the stream's settings remove messages.
func (p *product) mayDrop() bool {
	c := &p.config
	return c.Retention != js.LimitsPolicy || c.MaxAge > 0 || c.MaxMsgs > 0 || c.MaxBytes > 0 || c.MaxMsgsPerSubject > 0 || c.AllowMsgTTL || c.AllowMsgSchedules
}

// discard deletes what a failed restore has left, unless that is someone else's stream.
func (p *product) discard(ctx context.Context, log *slog.Logger, failure error) {
	if jsapi.Is(failure, jsapi.StreamExists, jsapi.RestoreOverStream) {
		return
	}
	if errors.Is(failure, ErrNoRestore) && !p.stream.Conn.Lone() {
		_ = backoff.Sleep(ctx, stallTime+time.Second) // a cluster holds the name until it gives the restore up
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
	defer cancel()
	found, err := p.stream.Info(ctx)
	if err == nil && p.isOwn(&found.Config) {
		err = p.stream.Remove(ctx)
	}
	if err != nil && !jsapi.Is(err, jsapi.StreamNotFound) {
		log.Debug("could not look for the remains of a fill", "error", err)
	}
}

// isOwn goes by the subjects and the metadata, in which a replica names its writer.
func (p *product) isOwn(found *js.StreamConfig) bool {
	for key, value := range p.config.Metadata {
		if !strings.HasPrefix(key, "_nats.") && found.Metadata[key] != value {
			return false
		}
	}
	return len(p.config.Subjects) == 0 || slices.Equal(found.Subjects, p.config.Subjects)
}
