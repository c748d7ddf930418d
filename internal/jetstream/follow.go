package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// A target follows its source only when it is opened. An edit of the source ends the attempt, so that it is opened again.

// checkEdits ends the attempt if the source, as info describes it, has other settings than when it was opened.
func (r *reader) checkEdits(info *js.StreamInfo) error {
	was, now := plan.WithoutBatches(r.stream.Info.Config), plan.WithoutBatches(info.Config)
	if info.Created.Equal(r.stream.Info.Created) && len(jsapi.Differing(was, now)) > 0 {
		return connector.ErrReopen
	}
	return nil
}

// lookInterval spaces the questions of a busy flow that gets no advisories.
const lookInterval = 50 * time.Millisecond

// lastLook is when the source's settings were last asked for, and its last sequence then.
type lastLook struct {
	at      time.Time
	lastSeq uint64
}

// checkEditsBefore is checkEdits for any edit that was made before the message at seq was stored.
// Without advisories that takes a question, which is asked only if the target could drop copies by a limit that it follows.
func (r *reader) checkEditsBefore(ctx context.Context, seq uint64) error {
	cfg := &r.stream.Info.Config
	limited := cfg.MaxMsgs > 0 || cfg.MaxBytes > 0 || cfg.MaxMsgsPerSubject > 0
	covered := seq <= max(r.lastLook.lastSeq, r.stream.Info.State.LastSeq)
	if !limited || covered || !r.edits.Deaf() || r.Checkpoint().Made == "" {
		return r.edits.Check(ctx, r.checkEdits)
	}
	if err := backoff.Sleep(ctx, lookInterval-time.Since(r.lastLook.at)); err != nil {
		return err
	}
	info, err := r.api.Info(ctx)
	if err != nil {
		return err
	}
	r.lastLook = lastLook{at: time.Now(), lastSeq: info.State.LastSeq}
	return r.checkEdits(info)
}

// planSource is what the target is planned from. It is empty if the source is not a stream.
func (e *ends) planSource() plan.Source {
	from := plan.Source{Info: &js.StreamInfo{}, Flow: &e.env.Flow, Filling: e.filling}
	if e.source != nil {
		from.Info, from.Largest = e.source.Stream().Info, e.source.Stream().SizeLimit
	}
	return from
}

func (e *ends) checkpoint() checkpoint.Checkpoint {
	if e.source == nil {
		return checkpoint.Checkpoint{}
	}
	return e.source.Checkpoint()
}

// follows reports whether the flow may change the target's subjects and limits.
func (e *ends) follows() bool {
	return !e.env.Flow.NoTargetCreate && plan.Made(e.stream, e.checkpoint())
}

// edit changes the target's settings, and gives those that were refused. It asks nothing if decide would change nothing.
func (e *ends) edit(ctx context.Context, decide func(js.StreamConfig) js.StreamConfig) (refused map[string]error, err error) {
	cfg := e.stream.Info.Config
	pending := jsapi.Differing(cfg, decide(cfg))
	if len(pending) == 0 {
		return nil, nil
	}
	edited, err := e.api.Edit(ctx, func(info *js.StreamInfo) js.StreamConfig {
		if !info.Created.Equal(e.stream.Info.Created) {
			return info.Config
		}
		return decide(info.Config)
	})
	switch {
	case errors.Is(err, natsconn.ErrDenied):
		refused = map[string]error{}
		for _, name := range pending {
			refused[name] = err
		}
		return refused, nil
	case err != nil:
		return nil, fmt.Errorf("editing stream %s: %w", e.api.Name, err)
	}
	e.stream = streamlog.On(e.api, edited.Info)
	return edited.Refused, nil
}

// follow brings a target that sr made up to date with its source.
func (e *ends) follow(ctx context.Context) error {
	if e.source == nil || !plan.Made(e.stream, e.checkpoint()) {
		return nil
	}
	e.source.Amend(func(c *checkpoint.Checkpoint) { c.Made = e.stream.ID })
	if !e.follows() {
		return nil
	}
	e.judgeFilling()
	from, was, followed := e.planSource(), e.stream.Info.Config, e.checkpoint().Followed
	decide := func(cfg js.StreamConfig) js.StreamConfig {
		if e.filling {
			return from.WithRoom(cfg, followed)
		}
		return from.Follow(cfg, followed)
	}
	refused, err := e.edit(ctx, decide)
	if err == nil && jsapi.IsNoRoom(refused["max_bytes"]) {
		from.Tight, e.tight = true, true
		refused, err = e.edit(ctx, decide)
	}
	if err == nil && len(refused) > 0 && refused["metadata"] == nil { // the record is of what the target has, not of what was asked
		_, err = e.edit(ctx, func(cfg js.StreamConfig) js.StreamConfig { return plan.WithRecord(cfg, &from.Info.Config) })
	}
	if err != nil {
		return err
	}

	e.refused = refused
	e.sayTakenBack(plan.Marked(&was), "room for headers")
	if len(refused) == 0 {
		e.source.Amend(func(c *checkpoint.Checkpoint) { c.Followed = from.Digest() })
	}
	changed := slices.DeleteFunc(jsapi.Differing(was, e.stream.Info.Config), func(name string) bool { return name == "metadata" })
	if len(changed) > 0 {
		e.env.Logger.Info("the target stream has followed its source", "target_stream", e.api.Name, "settings", changed)
	}
	return nil
}

// sayTakenBack warns if an edit has undone a hand-over.
func (e *ends) sayTakenBack(wasMarked bool, need string) {
	if !wasMarked && plan.Marked(&e.stream.Info.Config) {
		e.env.Logger.Warn("the copies need "+need+", so the target stream is no longer handed over, and an application's CreateStream of it fails with 10058",
			"target_stream", e.api.Name, "remedy", "stop the flow and run sr cutover before the applications move")
	}
}

// reportDrift tells of the settings in which the target, as info describes it, has not followed its source.
func (e *ends) reportDrift(info *js.StreamInfo) {
	if e.source == nil {
		return
	}
	drift := e.planSource().Drift(&info.Config)
	for i, d := range drift {
		if err := e.refused[d.Setting]; err != nil {
			drift[i].Detail += "; the edit was refused: " + err.Error()
		}
	}
	e.opts.Observer.Differs(drift)
}
