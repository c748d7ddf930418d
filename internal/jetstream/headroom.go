package jetstream

import (
	"context"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
)

// Copies are larger than their originals, so a target with its source's max_bytes would drop what the source still holds.
// A server reserves all of max_bytes, so the room for headers is added only when it is needed.

// mayGrow reports whether the flow may add room for headers to the target, as cfg describes it.
func (w *writer) mayGrow(cfg *js.StreamConfig) bool {
	return cfg.MaxBytes > 0 && w.source != nil && w.follows() && !w.tight && w.refused["max_bytes"] == nil
}

// watchRoom starts to count copies, if the target has no room for headers yet.
func (w *writer) watchRoom() {
	info, from := w.stream.Info, w.planSource()
	if !w.filling && w.mayGrow(&info.Config) && from.WithRoom(info.Config, from.Digest()).MaxBytes != info.Config.MaxBytes {
		w.roomLeft = new(info.Config.MaxBytes - int64(info.State.Bytes))
	}
}

// outgrows counts messages that are to be written, and reports whether the attempt should end so that the target gets room first.
func (w *writer) outgrows(msgs []*connector.Message) bool {
	if w.roomLeft == nil {
		return false
	}
	from := w.planSource()
	var size int64
	for _, m := range msgs {
		size += from.CopySize(m)
	}
	*w.roomLeft -= size
	if *w.roomLeft < 0 {
		w.overflow = size
	}
	return *w.roomLeft < 0
}

// judgeFilling decides whether the target needs room now. The count that ended the last attempt
// knows nothing of what has expired, been replaced or been consumed since it began.
func (e *ends) judgeFilling() {
	info := e.stream.Info
	e.filling = e.unwritten > 0 && int64(info.State.Bytes)+e.unwritten > info.Config.MaxBytes/2 || e.filling && plan.Marked(&info.Config)
	e.unwritten = 0
}

// checkHeadroom ends the attempt if a target that is filling up needs more room, as it does when the source's messages get smaller.
func (w *writer) checkHeadroom(ctx context.Context, target *js.StreamInfo) error {
	cfg := target.Config
	if !w.mayGrow(&cfg) || target.State.Bytes <= uint64(cfg.MaxBytes)/2 {
		return nil
	}
	from := w.planSource()
	from.Info, _ = w.source.Stream().Describe(ctx)
	if from.Info == nil { // a source that is gone is for the reader to notice
		return nil
	}
	if from.Follow(cfg, from.Digest()).MaxBytes != cfg.MaxBytes {
		return connector.ErrReopen
	}
	return nil
}
