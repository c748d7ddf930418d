package jetstream

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/loop"
	"github.com/streamreplicator/sr/internal/jetstream/natslink"
	"github.com/streamreplicator/sr/internal/jetstream/presence"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/sweep"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// writer is one attempt at writing to a stream. It sets a [driver.Driver] up in one of three ways:
//
//   - fenced, from a stream to a target that can be read;
//   - fenced and by ids, from a database;
//   - blind, to a target that may only be published to.
type writer struct {
	ends
	from      connector.Reader
	results   connector.Results
	roundTrip time.Duration
	clock     targetClock
	// switchesBatches says that the flow may turn allow_batched on and off.
	switchesBatches bool
	// roomLeft is the bytes that may be written before the target needs room for headers; nil if it will get none.
	roomLeft *int64
	// overflow is the size of the copies for which that was not enough.
	overflow int64
	// reopening says that nothing more is written until the target's settings have been changed.
	reopening bool

	// These are nil where they have no work: fence and loops unless the writer is fenced, changes
	// unless the source is not a stream, sweeper and refill unless both ends are buckets, and interest unless the target has that retention.
	fence    *driver.Fence
	loops    *loop.Detector
	changes  *changeIDs
	sweeper  *sweep.Sweeper
	refill   *sweep.Refill
	interest *interest
	// changeFence takes the place of fence where the source is a database.
	changeFence *driver.ChangeFence
	// blindOrigin is the source stream of a blind writer. A fence has its own.
	blindOrigin *provenance.Incarnation

	// driver is nil until the writer has resumed, and in a dry run.
	driver     *driver.Driver
	cancel     context.CancelFunc
	writing    sync.WaitGroup
	background sync.WaitGroup
	// checkedIdle says that checkIdle has run since watchSetup last woke.
	checkedIdle atomic.Bool
}

// Resume finds the last copy, fences off its writer, moves the reader there and starts writing.
func (w *writer) Resume(ctx context.Context) error {
	random := make([]byte, 6)
	_, _ = rand.Read(random) // never fails
	prefix := base64.RawURLEncoding.EncodeToString(random)[:ingest.PrefixLen]
	w.history.Begin(prefix)

	var err error
	switch {
	case w.source == nil:
		w.changes, err = w.placeChanges(ctx, prefix)
	case w.stream.Info != nil:
		err = w.resumeStream(ctx)
	}
	if errors.Is(err, natsconn.ErrDenied) && errors.Is(err, resume.ErrSearch) && w.env.Flow.NoTargetCreate {
		w.goBlind(err)
		err = nil
	}
	if w.source != nil && w.fence == nil {
		w.blindOrigin = provenance.NewIncarnation(w.source.Stream().Stream, "")
	}
	if err != nil || w.env.DryRun {
		return err
	}
	return w.start(prefix)
}

func (w *writer) ingestConfig() ingest.Config {
	if w.stream.Info == nil {
		return ingest.Config{}
	}
	return resume.IngestConfig(w.stream.Info, w.roundTrip)
}

func (w *writer) copies() driver.Copies {
	flow := &w.env.Flow
	c := driver.Copies{Names: w.names, SourceID: w.origin.Identity}
	c.Encoder.Headers = provenance.HeaderRules{KeepMsgID: flow.KeepMsgID && w.source != nil, RollupAll: flow.RollupAll}
	c.Encoder.Body = provenance.NewBodyRules(flow.Stream, flow.TargetStream)
	c.Encoder.SizeLimit = w.stream.SizeLimit

	like := w.stream.Info
	if like == nil {
		c.Unseen, c.Encoder.SizeLimit = w.api.Name, int(w.api.Conn.MaxPayload())
	}
	if like == nil && w.source != nil { // all that can be assumed of a target that cannot be read
		like = w.source.Stream().Info
	}
	if like != nil {
		c.Encoder.Headers.TTL = like.Config.AllowMsgTTL
		c.Encoder.Headers.Rollup = like.Config.AllowRollup && !like.Config.DenyPurge
	}
	if w.changes != nil {
		c.ChangeID = w.changes.id
	}
	c.EveryID = w.fence != nil && resume.Discards(&like.Config)
	return c
}

func (w *writer) start(prefix string) error {
	withdraw, err := presence.Announce(w.api)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	link, err := natslink.New(ctx, w.api.Conn, &w.background)
	if err != nil {
		cancel()
		withdraw()
		return err
	}
	w.cancel = cancel
	report := func(err error) {
		if err != nil && ctx.Err() == nil {
			w.results.Failed(err)
		}
	}

	lines := link.Lines("", ingest.MaxPlainRef)
	cfg := driver.Config{
		Ingest: w.ingestConfig(), Tuning: w.tuning, Link: link, Results: w.results, Copies: w.copies(), Fence: w.fence, ChangeFence: w.changeFence,
		Gates: []driver.Gate{subjectGate{&w.ends}, lines}, Solo: lines.IsSolo,
		SlowedDown: func() {
			w.saySlow("the target has too many batches open", "raise jetstream.limits.batch on its servers")
		},
	}
	cfg.Ingest.BatchPrefix = prefix
	if cfg.Ingest.CommitsEach() && w.sendsIDs(&w.stream.Info.Config) {
		w.saySlow(windowTooShort, lengthenWindow)
	}
	if w.changes != nil && w.env.Lease != nil {
		cfg.Link = leasedLink{Link: link, lease: w.env.Lease}
	}
	if info := w.stream.Info; info != nil {
		cfg.Check = w.checkIdle
		if info.Config.Retention == js.InterestPolicy {
			w.interest = newInterest(&w.ends)
			cfg.Gates = append(cfg.Gates, w.interest)
		}
	}
	if w.loops != nil {
		cfg.Gates = append(cfg.Gates, w.loops)
		w.background.Go(func() { w.loops.Relay(ctx) })
	}
	if w.sweeper != nil {
		cfg.Confirmed = w.sweeper.Confirmed
		w.background.Go(func() { w.sweeper.Run(ctx, w.env.Once) })
	}
	if w.fence != nil && w.fence.Flow.Refills {
		w.background.Go(func() { report(w.watchForPurge(ctx)) })
	}

	w.driver = driver.New(cfg)
	if w.stream.Info != nil {
		w.background.Go(func() { report(w.watchSetup(ctx)) })
	}
	if w.interest != nil {
		w.background.Go(func() { report(w.interest.run(ctx, w.driver)) })
	}
	w.writing.Go(func() {
		defer withdraw()
		defer link.Close()
		err := w.driver.Run(ctx)
		if w.stream.Info != nil && w.lostBatches(ctx, err) {
			err = connector.ErrReopen
		}
		report(w.explain(err))
		w.tuning = w.driver.Tuning()
	})
	return nil
}

// explain adds to the write protocol's own errors what an operator needs.
func (w *writer) explain(err error) error {
	switch {
	case errors.Is(err, ingest.ErrSilent):
		return fmt.Errorf("stream %s: %w; %s", w.api.Name, err, jsapi.WhySilent)
	case errors.Is(err, ingest.ErrRevived):
		return fmt.Errorf("%w: stream %s: %w", connector.ErrRival, w.api.Name, err)
	case errors.Is(err, ingest.ErrEnded):
		return fmt.Errorf("stream %s: %w", w.api.Name, err)
	}
	return err
}

func (w *writer) Costs() connector.Costs {
	roundTrips := 1
	everyID := w.source == nil || w.copies().EveryID
	if everyID && w.ingestConfig().ChecksAcks() {
		roundTrips++
	}
	if w.interest != nil {
		roundTrips++
	}
	return connector.Costs{RoundTrip: time.Duration(roundTrips) * w.roundTrip}
}

func (w *writer) Skips(ctx context.Context, m *connector.Message) (bool, error) {
	if w.source == nil {
		return false, nil
	}
	if w.fence == nil {
		return w.blindOrigin.CameRound(ctx, m)
	}
	loops, err := w.fence.Flow.Loops(ctx, m)
	if loops && w.loops != nil {
		w.loops.SawReturn()
	}
	if loops && w.sweeper != nil {
		w.sweeper.Returned(m)
	}
	return loops || w.refill != nil && w.refill.Keeps(m), err
}

func (w *writer) Write(msgs []*connector.Message) {
	if w.changes != nil {
		msgs = w.changes.dropHeld(msgs, w.results)
	}
	if w.reopening || w.outgrows(msgs) || w.wantsBatches(len(msgs)) {
		w.reopening = true
		w.results.Failed(connector.ErrReopen)
		return
	}
	if w.interest != nil {
		w.interest.queue(msgs)
	} else {
		w.driver.Queue(msgs)
	}
}

// Finish sweeps once more when a single pass has copied everything.
func (w *writer) Finish(ctx context.Context) {
	if w.sweeper == nil {
		return
	}
	if err := w.sweeper.Finish(ctx); errors.Is(err, connector.ErrUnreachable) {
		w.results.Failed(err)
	}
}

// Close confirms what was sent. What was not is read again by the next attempt.
func (w *writer) Close(ctx context.Context) error {
	defer w.api.Conn.Release()
	if w.driver == nil {
		return nil
	}
	w.driver.Close()
	natslink.AwaitEnd(ctx, w.api.Conn, w.cancel, &w.writing, &w.background)
	if w.sweeper != nil {
		w.sweeper.Close(ctx)
	}
	w.unwritten = w.overflow
	return nil
}
