// Package fill makes a stream on a target that holds what a source's stream holds, by a restore.
//
// The new stream has the source's sequences, gaps, times, headers and consumer
// states. The source is never consumed. A fill outlasts a cut of the source's
// link, and succeeds only if the target reports the stream whole.
package fill

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// ErrNoRestore wraps the reason why a target cannot be filled by a restore. It can still be filled by publishing.
var ErrNoRestore = errors.New("the stream cannot be restored")

// Job is one fill.
type Job struct {
	Source, Target jsapi.Stream
	// SourceInfo is the source as it was read just before.
	SourceInfo *js.StreamInfo
	// Config is the configuration of the stream to make, whole.
	Config json.RawMessage
	// Consumer maps the configuration of an application's durable; false leaves it out. If it is nil, all are left out.
	Consumer func(original json.RawMessage) (json.RawMessage, bool)
	// Pace, unless it is nil, is called before each message. It may block for any time.
	Pace func(ctx context.Context, messages, bytes int) error
	// Progress, unless it is nil, is told how much more has been read.
	Progress func(messages, bytes uint64)
	// Budget is shared by all fills of a process.
	Budget *Budget
	Log    *slog.Logger
}

// Run returns nil only if the stream is whole. Otherwise it leaves no stream that it knows to be its own.
func (j Job) Run(ctx context.Context) error {
	if j.Log == nil {
		j.Log = slog.New(slog.DiscardHandler)
	}
	if j.Budget == nil {
		j.Budget = new(Budget)
	}
	made, err := newProduct(ctx, j.Target, j.Config, &j.SourceInfo.State)
	if err != nil {
		return err
	}
	room, err := j.Budget.take(ctx, needOf(j.SourceInfo, j.Pace != nil))
	if err != nil {
		return err
	}
	defer room.release()

	progress := &progress{report: j.Progress}
	err = j.attempt(ctx, made, room, progress)
	if j.Consumer != nil && refusesConsumer(err) {
		j.Log.Warn("filling the stream again without its consumers, since the target refuses one", "error", err)
		j.Consumer = nil
		err = j.attempt(ctx, made, room, progress)
	}
	return err
}

// attempt is one restore.
func (j Job) attempt(ctx context.Context, made *product, room grant, progress *progress) error {
	started, err := j.Budget.turns.take(ctx, made.firstStep)
	if err != nil {
		return err
	}
	defer started()
	restore, err := openRestore(ctx, j.Target, made.raw, &j.SourceInfo.State)
	if jsapi.Is(err, jsapi.RestoreOverStream) {
		if err = made.reclaimName(ctx, j.Log, err); err == nil {
			restore, err = openRestore(ctx, j.Target, made.raw, &j.SourceInfo.State)
		}
	}
	if err != nil {
		return err
	}
	defer restore.close()

	t := &transfer{job: j, progress: progress, made: made, encoder: newEncoder(restore, made)}
	ended := func() {}
	defer func() { ended() }()
	t.afterBegin = func() error { return restore.whenStarted(started) }
	t.beforeEnd = func() error {
		done, err := j.Budget.turns.take(restore.ctx, made.lastStep)
		if err == nil {
			ended = done
		}
		return err
	}
	source := &source{stream: j.Source, info: j.SourceInfo, window: room.window(), ahead: room.ahead, log: j.Log, to: t}
	defer source.close()
	err = restore.begin()
	if err == nil {
		err = source.read(restore.ctx)
	}
	var state *js.StreamState
	if err == nil {
		state, err = restore.finish()
	}
	if err == nil {
		err = made.check(state, &j.SourceInfo.Config, t.last, t.count)
	}
	if err != nil {
		err = restore.abandon(err)
		made.discard(ctx, j.Log, restore.chunks.hasOutcome.Load())
	}
	return err
}

// refusesConsumer goes by the server's words, since all failures of a restore have one code.
func refusesConsumer(err error) bool {
	reply, ok := errors.AsType[*jsapi.Error](err)
	return ok && (strings.Contains(reply.Description, "error restoring consumer") || strings.Contains(reply.Description, "failed to add consumer"))
}
