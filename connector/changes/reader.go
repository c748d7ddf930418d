package changes

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/backoff"
	"github.com/streamreplicator/sr/internal/handoff"
)

const (
	// saveEvery spaces out checkpoints, and so bounds what a crash repeats.
	saveEvery     = 250 * time.Millisecond
	lastSaveLimit = 5 * time.Second
)

// reader is one attempt.
type reader struct {
	source   *source
	database description
	queue    *handoff.Queue

	stop       context.CancelFunc
	goroutines sync.WaitGroup
	// live is true while the feed waits for changes.
	live atomic.Bool

	// The saving goroutine owns these, and then Close.
	checkpoint *checkpoint
	saved      position

	mu        sync.Mutex
	committed string
}

func newReader(s *source, c *checkpoint, database description, from position) *reader {
	return &reader{source: s, database: database, queue: handoff.New(), checkpoint: c, saved: from, committed: from.token()}
}

func (r *reader) start(ctx context.Context) {
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	from := r.saved
	r.goroutines.Go(func() { r.queue.End(cmp.Or(r.read(ctx, from), io.EOF)) })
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

// follower walks the feed, and gives each row the position that it completes.
type follower struct {
	*source
	at      position
	deliver func(change) error
}

// follow catches up in pages and then waits for changes. It starts over when
// the server ends a feed in good order, and leaves any fault to the pipeline.
func (r *reader) follow(ctx context.Context, from position, deliver func(change) error) error {
	f := follower{source: r.source, at: from, deliver: deliver}
	pause := backoff.Policy{Initial: 50 * time.Millisecond, Max: 5 * time.Second}
	for database, idle := r.database, 0; ; idle++ {
		if err := f.catchUp(ctx, database.Latest); err != nil || f.env.Once {
			return err
		}
		r.live.Store(true)
		for {
			began := time.Now()
			rows, _, err := f.request(ctx, f.settings.Feed)
			if err != nil {
				return err
			}
			if rows > 0 || time.Since(began) > pause.Max {
				idle = 0
			}
			if rows == 0 || f.settings.Feed != longpoll {
				break
			}
		}
		r.live.Store(false)

		err := backoff.Sleep(ctx, pause.Delay(idle))
		if err == nil {
			database, err = f.describe(ctx)
		}
		if err != nil {
			return err
		}
		if database.Created != r.database.Created {
			return fmt.Errorf("database %s has been recreated", f.database)
		}
	}
}

// catchUp reads pages up to the database's end, which was latest a moment ago.
func (f *follower) catchUp(ctx context.Context, latest sequence) error {
	// Sync Gateway cuts a page short when it has trouble, so only a second empty one shows the end.
	for empty := 0; ; {
		before := f.at.since
		rows, end, err := f.request(ctx, normal)
		if err != nil {
			return err
		}
		if rows > 0 && f.at.since == before {
			return fmt.Errorf("the feed does not move past sequence %.40s: something in between may be dropping the query string", before)
		}
		if empty++; rows > 0 {
			empty = 0
		}
		done := empty == 2 || f.at.since.reaches(latest) || end.Pending != nil && *end.Pending == 0
		if !done {
			continue
		}
		if f.at.rewind == "" {
			return nil
		}
		f.at, empty = position{since: f.at.rewind}, 0
		if err := f.deliver(change{position: f.at}); err != nil {
			return err
		}
	}
}

func (f *follower) request(ctx context.Context, feed string) (rows int, end ending, err error) {
	q := f.query(feed, f.at.since)
	q.ActiveOnly = f.at.rewind != ""
	end, err = f.readFeed(ctx, q, func(r *row) error {
		rows++
		f.at.since = cmp.Or(r.Seq, f.at.since)
		return f.deliver(change{row: *r, position: f.at})
	})
	if err != nil || end.LastSeq == "" || end.LastSeq == f.at.since {
		return rows, end, err
	}
	f.at.since = end.LastSeq
	return rows, end, f.deliver(change{position: f.at})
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
	r.committed = cmp.Or(last.Position.Token, r.committed)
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
	at := r.position()
	if at == r.saved || r.source.env.DryRun {
		return nil
	}
	err := r.checkpoint.save(ctx, at)
	if err == nil {
		r.saved = at
	}
	return err
}

// Close implements [connector.Reader].
func (r *reader) Close(ctx context.Context) error {
	defer r.source.rest()
	r.stop()
	r.goroutines.Wait()
	r.source.reader.CompareAndSwap(r, nil)
	r.source.client.Close() // whatever ended the attempt may have left the idle connections dead
	ctx, cancel := context.WithTimeout(ctx, lastSaveLimit)
	defer cancel()
	return r.save(ctx)
}
