package couchbase

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/flow/handoff"
)

const (
	// saveEvery spaces out checkpoints, and so bounds what a crash repeats.
	saveEvery = time.Second
	// saveDriftEvery keeps a quiet flow ahead of the purge of tombstones, which may be as young as an hour.
	saveDriftEvery = 10 * time.Minute
	// probeEvery is how often the nodes have to show that they live. The client waits for a silent one for ever.
	probeEvery = 10 * time.Second
	// What all partitions together may hold while it is being persisted, and the least for one.
	totalBudget = 4 << 20
	leastBudget = 256 << 10
	// The partitions share the size of one queue too.
	leastQueue = 64 << 10
)

var (
	_ connector.Reader   = (*reader)(nil)
	_ connector.KeyedLog = (*reader)(nil)
)

// reader is one attempt.
type reader struct {
	*cluster
	ledger *ledger
	queue  *handoff.Queue
	budget budget
	// requesting bounds the stream requests under way. After a failover, each that is
	// sent by the old cluster map is answered with the whole new one.
	requesting *semaphore.Weighted
	// readTo is the sequence number up to which each vBucket has been queued.
	readTo []atomic.Uint64
	// streams has each vBucket's open stream, or nil.
	streams []atomic.Pointer[stream]
	// delivering keeps the queue in the ledger's order.
	delivering sync.Mutex

	// begin lets the streams be opened. Until the first Read, the target may send the reader back.
	begin      func()
	stop       context.CancelFunc
	goroutines sync.WaitGroup
}

func newReader(c *cluster, start *checkpoints) *reader {
	partitions := c.settings.share.partitions()
	limit := int64(max(totalBudget/partitions, leastBudget))
	return &reader{
		cluster: c, ledger: newLedger(start), requesting: semaphore.NewWeighted(parallelRequests),
		queue:  handoff.NewLimited(max(handoff.Limit/partitions, leastQueue)),
		budget: budget{semaphore.NewWeighted(limit), limit},
		readTo: make([]atomic.Uint64, c.vbuckets), streams: make([]atomic.Pointer[stream], c.vbuckets),
	}
}

// start takes the ends of a single run, or nil.
func (r *reader) start(ctx context.Context, ends map[int]uint64) {
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	begun := make(chan struct{})
	r.begin = sync.OnceFunc(func() { close(begun) })
	run := func(work func(context.Context) error) {
		r.goroutines.Go(func() {
			select {
			case <-begun:
				r.queue.End(work(ctx))
			case <-ctx.Done():
			}
		})
	}
	run(func(ctx context.Context) error { return cmp.Or(r.followAll(ctx, ends), connector.ErrEnd) })
	run(r.keepSaving)
	run(r.keepProbing)
	run(r.keepSkipping)
}

// followAll returns nil at the end of a single run.
func (r *reader) followAll(ctx context.Context, ends map[int]uint64) error {
	r.ledger.startSending(r.settings.share.groups())
	if err := r.save(ctx, progressed); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, vbucket := range r.own() {
		f := &follower{reader: r, vbucket: vbucket, at: r.ledger.position(vbucket), end: endless}
		if ends != nil {
			f.end = ends[vbucket]
		}
		r.readTo[vbucket].Store(f.at.Seqno)
		group.Go(func() error { return f.run(ctx) })
	}
	return group.Wait()
}

// keepProbing fails when a node stops answering. It also tells a sampling flow when it has caught up.
func (r *reader) keepProbing(ctx context.Context) error {
	interval := probeEvery
	if r.env.Flow.Samples() {
		interval = handoff.MarkEvery
	}
	for backoff.Sleep(ctx, interval) == nil {
		asked := time.Now()
		behind, err := r.behind(ctx, func(vbucket int) uint64 { return r.readTo[vbucket].Load() })
		if isUnreachable(err) {
			return err
		}
		if err == nil && behind == 0 && r.env.Flow.Samples() {
			r.queue.Mark(asked)
		}
	}
	return ctx.Err()
}

// keepSaving ends the attempt if a save fails, so that a flow does not seem healthy while a restart would repeat ever more.
func (r *reader) keepSaving(ctx context.Context) error {
	for allSaved := time.Now(); backoff.Sleep(ctx, saveEvery) == nil; {
		least := progressed
		if time.Since(allSaved) > saveDriftEvery {
			least, allSaved = drifted, time.Now()
		}
		if err := r.save(ctx, least); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// save writes the checkpoints that have changed at least so much.
func (r *reader) save(ctx context.Context, least change) error {
	if r.env.DryRun {
		return nil
	}
	store := r.store()
	return forEach(ctx, r.settings.share.groups(), func(ctx context.Context, group int) error {
		unsaved, found := r.ledger.takeUnsaved(group, least)
		if !found {
			return nil
		}
		if err := store.write(ctx, group, unsaved.encode()); err != nil {
			r.ledger.saveFailed(group)
			return fmt.Errorf("save a checkpoint to %s: %w", store, err)
		}
		return nil
	})
}

// Origin implements [connector.Reader].
func (r *reader) Origin() connector.Origin {
	return connector.Origin{
		Identity:        digest(r.env.Site, r.env.Flow.Name, r.env.Flow.Stream, r.uuid),
		Subjects:        slices.Sorted(maps.Values(r.subjects)),
		ManyCollections: len(r.collections) > 1,
	}
}

// Repeats implements [connector.KeyedLog].
func (r *reader) Repeats(id string) bool {
	at, ok := parseChangeID(id)
	return ok && at.seqno > r.ledger.position(at.vbucket).Seqno
}

// Read implements [connector.Reader].
func (r *reader) Read(ctx context.Context) ([]connector.Message, error) {
	r.begin()
	return r.queue.Take(ctx)
}

// Commit implements [connector.Reader].
func (r *reader) Commit(last *connector.Message) {
	number, _ := strconv.ParseUint(last.Position.Token, 10, 64) // a marker before the first message has none
	r.ledger.confirm(number)
}

// Close implements [connector.Reader].
func (r *reader) Close(ctx context.Context) error {
	r.stop()
	r.goroutines.Wait()
	r.open.CompareAndSwap(r, nil)
	defer r.close(ctx)
	r.ledger.stopSending(r.settings.share.groups())
	err := r.save(ctx, drifted)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", connector.ErrUnreachable, err)
	}
	return err
}
