package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// end is a stream, as it was when it was last asked about. Its connection lasts as long as the job.
type end struct {
	jsapi.Stream
	info *js.StreamInfo
	// roundTrip is the least time that asking has taken.
	roundTrip time.Duration
	// searches is the job's.
	searches *semaphore.Weighted
}

func (j *Job) openEnd(ctx context.Context, which string, at config.Endpoint, name string) (end, error) {
	conn, err := j.conns.Get(ctx, at)
	if err != nil {
		return end{}, fmt.Errorf("%s: %w", which, err)
	}
	e := end{Stream: jsapi.Stream{Conn: conn, Name: name}, searches: j.searches}
	if err := e.refresh(ctx); err != nil {
		return e, fmt.Errorf("%s: %w", which, err)
	}
	return e, nil
}

// openSource also catches a slip in the stream's name, and one in the filter, with
// which a copy would be empty and its verifying would succeed. A pattern's filter
// need not suit every stream that it finds.
func (j *Job) openSource(ctx context.Context, flow *config.Flow) (end, error) {
	e, err := j.openEnd(ctx, "source", flow.Source(), flow.Stream)
	if jsapi.Is(err, jsapi.StreamNotFound) {
		others, _ := jsapi.Streams(ctx, e.Conn) // only for a hint
		for _, other := range others {
			name := other.Config.Name
			if _, bucket := subjects.Bucket(name); strings.EqualFold(name, e.Name) || strings.EqualFold(bucket, e.Name) {
				return e, fmt.Errorf("%w; did you mean %s?", err, name)
			}
		}
	}
	if err != nil || flow.FilterSubject == "" || j.discovers {
		return e, err
	}
	cfg := &e.info.Config
	selected := func(subject string) bool { return subjects.Overlap(subject, flow.FilterSubject) }
	if cfg.Mirror != nil || len(cfg.Sources) > 0 || cfg.SubjectTransform != nil || slices.ContainsFunc(cfg.Subjects, selected) {
		return e, nil
	}
	// It may hold messages on subjects that it has given up.
	if held, err := e.Last(ctx, flow.FilterSubject); held != nil || err != nil {
		return e, err
	}
	return e, fmt.Errorf("source: the filter %s matches none of the subjects of stream %s, %v", flow.FilterSubject, e.Name, cfg.Subjects)
}

func (e *end) refresh(ctx context.Context) error {
	asked := time.Now()
	info, err := e.Info(ctx)
	if took := time.Since(asked); e.roundTrip == 0 || took < e.roundTrip {
		e.roundTrip = took
	}
	switch {
	case err != nil:
		return fmt.Errorf("stream %s: %w", e.Name, err)
	case e.info != nil && !info.Created.Equal(e.info.Created):
		return fmt.Errorf("stream %s was recreated meanwhile", e.Name)
	}
	e.info = info
	return nil
}

// Flows share a connection, which the server drops if they ask for too much together.
// So only maxLongSearches at a time read the headers of more than longSearch messages.
const (
	longSearch      = 4096
	maxLongSearches = 3
)

// errStop ends a scan that has found what it was for.
var errStop = errors.New("stop")

// scan is [streamread.Scan], and goes on if the server drops a reader that had to wait.
func (e *end) scan(ctx context.Context, r connector.Range, last uint64, visit func(*connector.Message) error) error {
	if r.HeadersOnly && last > r.From+longSearch {
		if err := e.searches.Acquire(ctx, 1); err != nil {
			return err
		}
		defer e.searches.Release(1)
	}
	for retention := e.info.Config.Retention; ; {
		began := r.From
		err := streamread.Scan(ctx, e.Stream, retention, r, last, func(m *connector.Message) error {
			r.From = m.Position.Seq + 1
			return visit(m)
		})
		switch {
		case err == nil, errors.Is(err, errStop):
			return nil
		case !errors.Is(err, streamread.ErrConsumerLost) || r.From == began:
			return fmt.Errorf("reading stream %s: %w", e.Name, err)
		}
		if err := e.refresh(ctx); err != nil {
			return err
		}
	}
}

// opened is the stream as it was when it was last asked about.
func (e *end) opened() connector.Stream { return streamlog.On(e.Stream, e.info) }

// backwards reads headers, from the newest to the oldest, until enough says so.
func (e *end) backwards(ctx context.Context, filter string, visit func(*connector.Message) error, enough func() bool) error {
	return e.backwardsFrom(ctx, streamlog.FewSequences, filter, visit, enough)
}

// backwardsFrom is [end.backwards] with the length of the first stretch.
func (e *end) backwardsFrom(ctx context.Context, stretch uint64, filter string, visit func(*connector.Message) error, enough func() bool) error {
	return streamlog.Backwards{
		Filter: filter, Low: e.info.State.FirstSeq, High: e.info.State.LastSeq, Stretch: stretch,
		Visit: visit, Enough: func() (bool, error) { return enough(), nil },
	}.Run(ctx, e.scan)
}
