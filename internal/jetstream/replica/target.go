package replica

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Target is a replica. It holds what one attempt leaves for the next.
type Target struct {
	env      connector.Env
	opts     Options
	standing *standing

	tuning ingest.Tuning
	// forgetsIDs gives the replica the shortest duplicate window while it catches up. The source may
	// have taken one id twice, further apart than its window, and the copies arrive closer together.
	forgetsIDs atomic.Bool
	// hadReplica says that there was a stream at the last look.
	hadReplica atomic.Bool
}

// NewTarget describes the target of env's flow.
func NewTarget(env connector.Env, opts Options) *Target {
	return &Target{env: env, opts: opts, standing: newStanding(opts.Observer, env.Logger)}
}

// Open connects. The reader must be of a [Source].
func (t *Target) Open(ctx context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	source, ok := from.(*reader)
	if !ok {
		return nil, fmt.Errorf("%w: a replica cannot be written from a %T", connector.ErrFatal, from)
	}
	conn, err := t.opts.Conns.Get(ctx, t.env.Flow.Target())
	if err != nil {
		return nil, err
	}
	place := host{api: jsapi.Stream{Conn: conn, Name: t.env.Flow.Stream}, flow: &t.env.Flow}
	return &writer{Target: t, host: place, from: source, results: results}, nil
}

// Resume fills the replica if there is none, shuts out any other writer, and starts following.
func (w *writer) Resume(ctx context.Context) error {
	found, err := w.find(ctx)
	if err != nil {
		return err
	}
	if w.env.DryRun {
		return w.pretend(found)
	}
	if found == nil && w.hadReplica.Swap(false) && (w.from.isUnfollowed || w.settings.MaxBytes > 0) {
		// A promotion may have deleted it, to fill it again. Its restore has to be the first.
		return cmp.Or(backoff.Sleep(ctx, abandonedAfter), connector.ErrReopen)
	}
	if found == nil || w.needsRefill(found) {
		if err := w.fill(ctx, found); err != nil {
			return fmt.Errorf("filling replica %s: %w", w.api.Name, err)
		}
		w.hadReplica.Store(true)
		w.foundAt = time.Now()
		made, err := w.api.Inspect(ctx)
		if err != nil {
			return fmt.Errorf("replica %s: %w", w.api.Name, err)
		}
		found = &existing{made, w.state}
	}
	if err := w.takeOver(ctx, found); err != nil {
		return fmt.Errorf("replica %s: %w", w.api.Name, err)
	}
	return nil
}

// find gives the source's replica, or nil if there is no stream. It refuses any other stream.
func (w *writer) find(ctx context.Context) (*existing, error) {
	asked := time.Now()
	info, err := w.api.Inspect(ctx)
	w.roundTrip, w.foundAt = time.Since(asked), asked
	if jsapi.Is(err, jsapi.StreamNotFound) {
		return nil, w.readSettings()
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", w.api.Name, err)
	}
	w.hadReplica.Store(true)
	if err := w.from.refresh(ctx); err != nil {
		return nil, fmt.Errorf("the source: %w", err)
	}
	replica := streamlog.On(w.api, info.StreamInfo)
	if streamlog.AreOne(w.from.stream, replica) {
		return nil, fmt.Errorf("%w: the flow would feed its own source: both ends are one stream, %s", connector.ErrFatal, w.api.Name)
	}
	state, err := followableState(info)
	if err != nil {
		return nil, err
	}
	if err := CheckLineage(ctx, w.from.stream, replica, state); err != nil {
		return nil, err
	}
	return &existing{info, state}, w.readSettings()
}

// followableState fails for a stream that no flow may write.
func followableState(info *jsapi.Described) (State, error) {
	name := info.Config.Name
	state, err := StateOf(&info.Config)
	switch {
	case errors.Is(err, ErrNotReplica):
		return state, fmt.Errorf("%w: stream %s exists and is not a replica: it was promoted, or made by somebody else. "+
			"Remove the flow, or make the stream a replica with sr demote", connector.ErrFatal, name)
	case err != nil:
		return state, fmt.Errorf("%w: stream %s: %w", connector.ErrFatal, name, err)
	case IsBeingPromoted(&info.Config):
		return state, fmt.Errorf("replica %s is being promoted; if sr cutover was interrupted, run it again", name)
	}
	return state, nil
}

func (w *writer) readSettings() error {
	err := w.adopt(w.from.info)
	w.from.isUnfollowed = Unfollowed(&w.settings) != ""
	return err
}

func (w *writer) pretend(found *existing) error {
	if found == nil {
		w.env.Logger.Info("would fill the replica")
		w.from.isUnfollowed = false
		w.from.startAfter(0)
		return nil
	}
	w.from.startAfter(found.State.LastSeq)
	return nil
}

// takeOver claims a replica, which gives it the source's present settings, and starts writing.
func (w *writer) takeOver(ctx context.Context, found *existing) error {
	w.claim = &Claim{Stream: w.api, Epoch: newEpoch(), Now: time.Now, Found: found.Described, FoundAt: w.foundAt}
	site := w.siteFor(found)
	if w.forgetsIDs.Load() {
		site.Window = shortestWindow
		if found.Config.Duplicates == shortestWindow { // a server looks for old ids at each change, and may have missed the last
			site.Window += time.Millisecond
		}
	}
	err := w.yielding(ctx, site, func(site Site) error {
		_, err := w.claim.Take(ctx, func(now *jsapi.Described) (jsapi.RawConfig, error) {
			if _, err := followableState(now); err != nil {
				return nil, err
			}
			if !now.Created.Equal(found.Created) {
				return nil, errRecreated
			}
			return StandbyConfig(w.state, site, w.claim.Epoch)
		})
		return err
	})
	if err != nil {
		return err
	}
	return w.start(ctx)
}

var errRecreated = errors.New("it was recreated meanwhile")

// newEpoch is short, since it is in the subject of every copy.
func newEpoch() string { return rand.Text()[:8] }
