package changes

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/flow/handoff"
)

const (
	// saveEvery spaces out checkpoints, and so bounds what a crash repeats.
	saveEvery = 250 * time.Millisecond
	// renewEvery keeps the checkpoint of an idle flow, which Sync Gateway would drop after 90 days.
	renewEvery    = 24 * time.Hour
	lastSaveLimit = 5 * time.Second
)

var _ connector.Reader = (*reader)(nil)

// reader is one attempt.
type reader struct {
	source   *source
	database description
	queue    *handoff.Queue

	stop       context.CancelFunc
	goroutines sync.WaitGroup
	// live is true while the feed waits for changes.
	live atomic.Bool

	// saving guards these three.
	saving     sync.Mutex
	checkpoint *checkpoint
	saved      position
	savedAt    time.Time

	mu        sync.Mutex
	committed string
	// rewound says that committed has gone back for the next attempt, and must stay there.
	rewound bool
}

func newReader(s *source, c *checkpoint, database description, from position) *reader {
	return &reader{source: s, database: database, checkpoint: c, saved: from, savedAt: time.Now(), committed: from.token()}
}

func (r *reader) halt() {
	r.stop()
	r.goroutines.Wait()
	r.live.Store(false)
}

func (r *reader) start(ctx context.Context) {
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	from := r.position()
	r.queue = handoff.New()
	r.goroutines.Go(func() { r.queue.End(cmp.Or(r.read(ctx, from), connector.ErrEnd)) })
	r.goroutines.Go(func() { r.keepSaving(ctx) })
	if r.source.env.Flow.Samples() {
		r.goroutines.Go(func() {
			for backoff.Sleep(ctx, handoff.MarkEvery) == nil {
				if r.live.Load() {
					r.queue.Mark(time.Now())
				}
			}
		})
	}
}

// read returns nil at the end of a single run.
func (r *reader) read(ctx context.Context, from position) error {
	documents := newDocuments(r.source, r.queue)
	if *r.source.settings.IncludeDocs {
		return r.follow(ctx, from, func(c change) error { return documents.deliver(ctx, []change{c}) })
	}

	// The feed runs ahead, and each fetch takes the rows that came during the one before.
	size := r.source.settings.FetchSize
	waiting := make(chan change, size)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(waiting)
		return r.follow(ctx, from, func(c change) error {
			select {
			case waiting <- c:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	group.Go(func() error {
		for first := range waiting {
			batch := []change{first}
			for len(batch) < size && len(waiting) > 0 {
				batch = append(batch, <-waiting)
			}
			if err := documents.deliver(ctx, batch); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

// Origin implements [connector.Reader].
func (r *reader) Origin() connector.Origin {
	s := r.source
	return connector.Origin{
		Identity: hexSum(s.flowName() + "\x00" + s.path + "\x00" + string(r.database.Created))[:12],
		Subjects: []string{s.subject()},
	}
}

// Read implements [connector.Reader].
func (r *reader) Read(ctx context.Context) ([]connector.Message, error) { return r.queue.Take(ctx) }

// Commit implements [connector.Reader].
func (r *reader) Commit(last *connector.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.rewound {
		r.committed = cmp.Or(last.Position.Token, r.committed)
	}
}

func (r *reader) position() position {
	r.mu.Lock()
	defer r.mu.Unlock()
	return parseToken(r.committed)
}

// keepSaving ends the attempt if a save fails, so that a flow does not seem healthy while a restart would repeat ever more.
func (r *reader) keepSaving(ctx context.Context) {
	for backoff.Sleep(ctx, saveEvery) == nil {
		if err := r.save(ctx); err != nil {
			r.queue.End(err)
			return
		}
	}
}

func (r *reader) save(ctx context.Context) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	at := r.position()
	if at == r.saved && time.Since(r.savedAt) < renewEvery || r.source.env.DryRun {
		return nil
	}
	err := r.checkpoint.save(ctx, at)
	if err == nil {
		r.saved, r.savedAt = at, time.Now()
	}
	return err
}

// Close implements [connector.Reader].
func (r *reader) Close(ctx context.Context) error {
	defer r.source.rest()
	r.halt()
	r.source.reader.CompareAndSwap(r, nil)
	r.source.client.Close() // whatever ended the attempt may have left the idle connections dead
	ctx, cancel := context.WithTimeout(ctx, lastSaveLimit)
	defer cancel()
	return r.save(ctx)
}
