package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// lagLimit is how many rows are counted on a server that does not say how many are pending.
const lagLimit = 1000

type source struct {
	*server
	settings *Settings
	env      connector.Env
	// reader is the open one, or nil.
	reader atomic.Pointer[reader]
}

var (
	_ connector.Source  = (*source)(nil)
	_ connector.Checker = (*source)(nil)
	_ connector.Lagger  = (*source)(nil)
)

// NewSource implements [connector.SourceSettings].
func (s *Settings) NewSource(env connector.Env) (connector.Source, error) {
	k, err := parseKeyspace(env.Flow.SourceURL)
	if err != nil {
		return nil, fmt.Errorf("source_url %w", err)
	}
	if s.Checkpoint.Store == inFile && env.StateStore == "" {
		return nil, errors.New("checkpoint.store is file, which needs state_store")
	}
	client, err := httpapi.New(k.address, httpapi.Options{
		TLS: env.Flow.SourceTLS, Auth: s.Auth, Sessions: k.sessions(), Concurrency: parallelGets + 3,
	})
	if err != nil {
		return nil, err
	}
	return &source{server: &server{keyspace: k, client: client, heartbeat: s.Heartbeat}, settings: s, env: env}, nil
}

func (s *source) flowName() string {
	return strings.Join([]string{s.env.Site, s.env.Flow.Name, s.env.Flow.Stream}, "\x00")
}

func (s *source) subject() string {
	return subjects.Token(s.env.Flow.Stream) + "." + subjects.Token(s.database) + "." + subjects.Token(s.collection)
}

// rest closes idle connections when no reader is left to do so.
func (s *source) rest() {
	if s.reader.Load() == nil {
		s.client.Close()
	}
}

// Open implements [connector.Source].
func (s *source) Open(ctx context.Context) (connector.Reader, error) {
	defer s.rest()
	database, err := s.describe(ctx)
	if err != nil {
		return nil, err
	}
	checkpoint := s.checkpoint()
	from, err := s.findStart(ctx, checkpoint, database)
	if err != nil {
		return nil, err
	}
	checkpoint.First = cmp.Or(checkpoint.First, from.token())
	if !s.env.DryRun {
		if err := checkpoint.claim(ctx, from); err != nil {
			return nil, err
		}
	}
	r := newReader(s, checkpoint, database, from)
	s.reader.Store(r)
	r.start(ctx)
	return r, nil
}

func (s *source) findStart(ctx context.Context, c *checkpoint, database description) (position, error) {
	saved, err := c.load(ctx)
	pastTheEnd := false
	if err == nil && c.inFile {
		pastTheEnd, err = s.isPastTheEnd(ctx, saved.since, database)
	}
	switch {
	case err != nil:
		return saved, err
	case pastTheEnd:
		s.env.Logger.Warn("the checkpoint is past the end of the database, which must have been recreated: reading it from the start", "file", c.file())
		c.history = history{}
		return position{since: start}, nil
	case saved.since != "":
		if c.First == "" && !s.env.Flow.StartAtEnd {
			c.First = string(start) // the checkpoint is a worker's, which has given the target the earlier documents
		}
		return saved, nil
	case s.env.Flow.StartAtEnd && database.Latest == "":
		return saved, errors.New("start_at_end needs the database's update_seq, which the server does not give")
	case s.env.Flow.StartAtEnd:
		return s.findEnd(ctx, database)
	}
	if s.leftByWorker(ctx) {
		s.env.Logger.Warn(workerNotice, "remedy", workerRemedy)
	}
	if s.settings.ActiveOnly {
		return position{since: start, rewind: database.Latest}, nil
	}
	return position{since: start}, nil
}

// isPastTheEnd reports whether the database has never got as far as since. Its update_seq
// does not settle that, since a node of Sync Gateway gives the last that it has used itself.
func (s *source) isPastTheEnd(ctx context.Context, since sequence, database description) (bool, error) {
	if since == database.Latest || !since.reaches(database.Latest) {
		return false, nil
	}
	q := s.query(normal, since.previous())
	q.IncludeDocs, q.Limit = false, 1
	rows := 0
	_, err := s.readFeed(ctx, q, func(*row) error {
		rows++
		return nil
	})
	return rows == 0, err
}

// findEnd is where start_at_end begins.
func (s *source) findEnd(ctx context.Context, database description) (position, error) {
	f := follower{source: s, at: position{since: database.Latest}, deliver: func(change) error { return nil }}
	if !s.gateway {
		return f.at, nil
	}
	err := f.catchUp(ctx, database.Latest)
	return f.at, err
}

// Lag implements [connector.Lagger].
func (s *source) Lag(ctx context.Context) (lag connector.Lag, err error) {
	defer s.rest()
	var at position
	if r := s.reader.Load(); r != nil {
		at = r.position()
	} else {
		at, err = s.checkpoint().load(ctx)
		startsAtEnd := at.since == "" && s.env.Flow.StartAtEnd
		if err != nil || startsAtEnd {
			return lag, err
		}
	}
	q := s.query(normal, cmp.Or(at.since, start))
	q.IncludeDocs, q.RequestPlus, q.Limit = false, false, 1
	if s.couchbase {
		q.Limit = lagLimit
	}
	end, err := s.readFeed(ctx, q, func(*row) error {
		lag.Messages++
		return nil
	})
	if end.Pending != nil {
		lag.Messages += *end.Pending
	}
	return lag, err
}
