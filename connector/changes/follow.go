package changes

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

// emptyPagesAtEnd is how many pages in a row show the end: Sync Gateway cuts one short when it has trouble.
const emptyPagesAtEnd = 2

func errStuck(at sequence) error {
	return fmt.Errorf("the feed does not move past sequence %.40s: something in between may be dropping the query string", at)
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
			rows, err := f.await(ctx)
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
	for empty, short := 0, 0; ; {
		before := f.at.since
		rows, end, err := f.request(ctx, f.query(normal, f.at.since))
		if err != nil {
			return err
		}
		if rows > 0 && f.at.since == before {
			return errStuck(before)
		}
		empty++
		if rows > 0 {
			empty = 0
		}
		short++
		if rows >= f.settings.PageSize {
			short = 0
		}
		// Other nodes of Sync Gateway may be ahead of latest, so there the pages must have run out too.
		reached := f.at.since.reaches(latest) && (!f.gateway || short >= emptyPagesAtEnd)
		done := empty == emptyPagesAtEnd || reached || end.Pending != nil && *end.Pending == 0
		if !done {
			continue
		}
		if f.at.rewind == "" {
			return nil
		}
		f.at, empty, short = position{since: f.at.rewind}, 0, 0
		if err := f.deliver(change{position: f.at}); err != nil {
			return err
		}
	}
}

// await delivers changes as they come, until the server ends the feed.
func (f *follower) await(ctx context.Context) (rows int, err error) {
	if f.settings.Feed == webSocket {
		return f.awaitBySocket(ctx)
	}
	rows, _, err = f.request(ctx, f.query(f.settings.Feed, f.at.since))
	return rows, err
}

func (f *follower) request(ctx context.Context, q query) (rows int, end ending, err error) {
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
