package replica

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/natslink"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// longGap is more sequences than are worth filling one by one, where a purge can pass over them.
const longGap = 1024

// writer is one attempt at following the source.
type writer struct {
	*Target
	host
	from      *reader
	results   connector.Results
	roundTrip time.Duration
	// foundAt is when the replica was last asked about, before it was claimed.
	foundAt time.Time

	claim     *Claim
	remover   Remover
	consumers *consumers.Follower
	// driver is nil until the writer has resumed, and in a dry run.
	driver *driver.Driver
	valve  *valve
	// hasFillers says that some may have been stored since they were last purged.
	hasFillers atomic.Bool
	fillers    *chore

	cancel              context.CancelFunc
	writing, background sync.WaitGroup
}

// start follows the source from where the replica, which has just been claimed, ends.
func (w *writer) start(ctx context.Context) error {
	life, cancel := context.WithCancel(context.Background())
	link, err := natslink.New(life, w.api.Conn, &w.background)
	if err != nil {
		cancel()
		return err
	}
	w.remover = Remover{Source: w.from.api, Replica: w.api, Confirm: w.claim.Confirm}
	w.consumers = &consumers.Follower{Source: w.from.api, Target: w.api, Log: w.env.Logger, MayWrite: w.claim.Confirm}
	cfg, err := w.driverConfig(ctx, link)
	if err != nil {
		cancel()
		link.Close()
		w.background.Wait()
		return w.explain(err)
	}

	w.from.startAfter(cfg.Replica.Last)
	w.cancel, w.driver = cancel, driver.New(cfg)
	w.valve = newValve(w.driver.Queue)
	w.from.passQuiet = w.fillThrough
	w.hasFillers.Store(true) // an earlier writer's
	w.fillers = newChore("gaps", w.purgeAndRest)
	w.writing.Go(func() {
		defer link.Close()
		w.report(life, w.explain(w.driver.Run(life)))
		w.tuning = w.driver.Tuning()
	})
	if !w.env.Once {
		w.startChores(life)
	}
	return nil
}

func (w *writer) report(life context.Context, err error) {
	if err != nil && life.Err() == nil {
		w.results.Failed(err)
	}
}

func (w *writer) startChores(life context.Context) {
	chores := []*chore{w.fillers, newChore("consumers", w.followConsumers)}
	if !w.from.isUnfollowed && !w.env.Flow.KeepsDeleted() {
		chores = append(chores, newChore("removals", (&removals{writer: w, anchor: View{Source: w.from.info}}).follow))
	}
	for _, c := range chores {
		w.background.Go(func() { w.report(life, c.run(life, w.standing)) })
	}
	w.background.Go(func() { w.report(life, w.watch(life, chores)) })
}

func (w *writer) followConsumers(ctx context.Context, v View) error {
	warnings, err := w.consumers.Sync(ctx, v.Source.StreamInfo, v.Replica.StreamInfo)
	w.standing.setConsumerWarnings(warnings)
	switch {
	case errors.Is(err, consumers.ErrUnfinished): // their age shows it
		return nil
	case err == nil:
		w.standing.setConsumersAt(v.At)
	}
	return err
}

// driverConfig waits for the replica to settle, since its last sequence is where the driver starts.
func (w *writer) driverConfig(ctx context.Context, link *natslink.Link) (driver.Config, error) {
	hasNoQuota := make(chan bool, 1)
	w.background.Go(func() { hasNoQuota <- w.hasNoQuota(ctx) })
	private := w.claim.Link(link, w.api.Name)
	info, err := w.claim.Settle(ctx, private, w.tuning.Timeout())
	if err == nil {
		info, err = w.passLongGap(ctx, info)
	}
	if err != nil {
		return driver.Config{}, err
	}
	w.standing.setSettings(w.differences(&info.Config))

	replica := streamlog.On(w.api, info.StreamInfo)
	lines := link.Lines(prefixOf(w.api.Name, w.claim.Epoch), ingest.MaxChainRef)
	cfg := driver.Config{
		Ingest: resume.IngestConfig(info.StreamInfo, w.roundTrip), Tuning: w.tuning, Link: private, Results: w.results,
		Gates: []driver.Gate{lines}, Solo: lines.IsSolo,
		Replica: &driver.Replica{Target: replica, Last: info.State.LastSeq, FillerSubject: GapSubject, StoredFillers: w.storedFillers},
	}
	cfg.Copies.Encoder.SizeLimit, cfg.Ingest.BatchPrefix = replica.SizeLimit, rand.Text()[:ingest.PrefixLen]
	// A precondition is stored with its message. In a full stream, even those few bytes would push one out at the promotion.
	cfg.Ingest.Unguarded = w.settings.MaxBytes > 0
	if cfg.Ingest.Batches && !cfg.Ingest.Replicated {
		cfg.Ingest.Batches = <-hasNoQuota
	}
	return cfg, nil
}

// hasNoQuota reports whether the account may store without limit. An unreplicated stream
// whose account fills up can leave one message out of a batch, and store those after it.
func (w *writer) hasNoQuota(ctx context.Context) bool {
	account, err := jsapi.Account(ctx, w.api.Conn)
	return err == nil && len(account.Tiers) == 0 && account.Limits.MaxStore < 0 && account.Limits.MaxMemory < 0
}

// passLongGap moves the replica's end to just before the source's first message, if that is far ahead.
func (w *writer) passLongGap(ctx context.Context, info *jsapi.Described) (*jsapi.Described, error) {
	first := w.from.info.State.FirstSeq
	mayEmpty := info.State.Msgs == 0 || !w.env.Flow.KeepsDeleted()
	if first <= info.State.LastSeq+longGap || !mayEmpty || w.from.isUnfollowed {
		return info, nil
	}
	if _, err := w.remover.purge(ctx, "", first); err != nil {
		return nil, err
	}
	return w.claim.Inspect(ctx)
}

// explain adds to the write protocol's own errors what an operator needs.
func (w *writer) explain(err error) error {
	switch {
	case errors.Is(err, ingest.ErrRepeatedID) && !w.forgetsIDs.Swap(true):
		return connector.ErrReopen
	case errors.Is(err, ingest.ErrSilent):
		return fmt.Errorf("%w; %s", err, jsapi.WhySilent)
	case errors.Is(err, natslink.ErrNoStream), errors.Is(err, ingest.ErrEnded):
		ctx, cancel := context.WithTimeout(context.Background(), Lease)
		defer cancel()
		if _, lost := w.claim.Inspect(ctx); errors.Is(lost, connector.ErrRival) {
			return lost
		}
	}
	return err
}

func (w *writer) Costs() connector.Costs { return connector.Costs{RoundTrip: w.roundTrip} }

func (w *writer) Write(msgs []*connector.Message) { w.valve.queue(msgs) }

// fillThrough gives the replica a gap that the source has at its end.
func (w *writer) fillThrough(seq uint64) {
	w.valve.queue([]*connector.Message{{Kind: connector.Marker, Position: connector.Position{Seq: seq}}})
}

func (w *writer) storedFillers() {
	w.hasFillers.Store(true)
	w.fillers.due.Raise()
}

// purgeAndRest keeps a long run of gaps from being purged piece by piece.
func (w *writer) purgeAndRest(ctx context.Context, _ View) error {
	const rest = 100 * time.Millisecond
	if !w.hasFillers.Load() {
		return nil
	}
	return errors.Join(w.purgeNewFillers(ctx), backoff.Sleep(ctx, rest))
}

func (w *writer) purgeNewFillers(ctx context.Context) error {
	if !w.hasFillers.Swap(false) {
		return nil
	}
	if err := w.remover.PurgeFillers(ctx); err != nil {
		w.hasFillers.Store(true)
		return err
	}
	return nil
}

// Finish gives the replica the source's removals and consumers, when a single pass has copied its messages.
func (w *writer) Finish(ctx context.Context) {
	if err := w.finish(ctx); err != nil {
		w.results.Failed(err)
	}
}

func (w *writer) finish(ctx context.Context) error {
	for w.driver.Busy() { // with a gap at the source's end
		if err := backoff.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	if err := w.purgeNewFillers(ctx); err != nil {
		return err
	}
	v, err := w.view(ctx)
	switch {
	case err != nil:
		return err
	case w.from.isUnfollowed:
	case v.Replica.State.LastSeq < w.from.end:
		return fmt.Errorf("the replica ends at sequence %d, before %d", v.Replica.State.LastSeq, w.from.end)
	case v.Lacking() > 0:
		return errLacking(v)
	case !w.env.Flow.KeepsDeleted():
		err = w.remover.RemoveAll(ctx, v)
	}
	if err != nil {
		return err
	}
	warnings, err := w.consumers.Finish(ctx, v.Source.StreamInfo, v.Replica.StreamInfo, nil)
	w.standing.setConsumerWarnings(warnings)
	return err
}

// Close confirms what was sent. What was not is read again by the next attempt.
func (w *writer) Close(ctx context.Context) error {
	defer w.api.Conn.Release()
	if w.driver == nil {
		return nil
	}
	w.driver.Close()
	natslink.AwaitEnd(ctx, w.api.Conn, w.cancel, &w.writing, &w.background)
	return nil
}
