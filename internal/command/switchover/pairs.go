package switchover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/replicator"
)

// atOnce is how many streams are dealt with together, so that a pause takes a few round trips however many there are.
const atOnce = 512

// pair is one flow's two streams, either of which may not exist.
type pair struct {
	Outcome
	flow           config.Flow
	source, target jsapi.Stream
	sites          *sites
	// onlyAtTarget says that a pattern matches it at the target, and has not found it at the source.
	onlyAtTarget bool
}

// sites is the two accounts of a flow, which may have a pattern.
type sites struct {
	source, target *natsconn.Conn
	// sourceErr is why there is no source connection.
	sourceErr error
	// targetStreams lists the target's account, once.
	targetStreams func() ([]*js.StreamInfo, error)
}

func (j *Job) connect(ctx context.Context, flow *config.Flow) (*sites, error) {
	s := &sites{}
	var dialing sync.WaitGroup
	dialing.Go(func() { s.source, s.sourceErr = j.conns.Get(ctx, flow.Source()) })
	target, err := j.conns.Get(ctx, flow.Target())
	dialing.Wait()
	if err != nil {
		return nil, fmt.Errorf("target: %w", err)
	}
	s.target = target
	s.targetStreams = sync.OnceValues(func() ([]*js.StreamInfo, error) { return jsapi.Streams(ctx, target) })
	return s, nil
}

func (s *sites) pairFor(flow config.Flow) *pair {
	return &pair{
		Outcome: Outcome{Stream: flow.Stream, Flow: flow.Name}, flow: flow, sites: s,
		source: jsapi.Stream{Conn: s.source, Name: flow.Stream}, target: jsapi.Stream{Conn: s.target, Name: flow.Stream},
	}
}

var errUnreachable = errors.New("the source cannot be reached")

// inspectSource fails if the source cannot be reached or has no such stream.
func (p *pair) inspectSource(ctx context.Context) (*jsapi.Described, error) {
	if p.sites.sourceErr != nil {
		return nil, fmt.Errorf("%w: %w", errUnreachable, p.sites.sourceErr)
	}
	info, err := p.source.Inspect(ctx)
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound):
		return nil, errors.New("the source has no such stream")
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	return info, nil
}

// inspectTarget gives nil if there is no such stream.
func (p *pair) inspectTarget(ctx context.Context) (*jsapi.Described, error) {
	info, err := p.target.Inspect(ctx)
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("target: %w", err)
	}
	return info, nil
}

// findPairs gives a pair for each stream that a flow names or its pattern finds at the source, and for each stream of the target
// that a pattern matches and wanted says so of. If a source cannot be listed, the error is an [*unlistedError], and the pairs are what the target shows.
func (j *Job) findPairs(ctx context.Context, wanted func(*js.StreamConfig) bool) ([]*pair, error) {
	flows := j.config.Streams
	bySource, byTarget, errs := make([][]*pair, len(flows)), make([][]*pair, len(flows)), make([]error, len(flows))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range flows {
		group.Go(func() error {
			s, err := j.connect(ctx, &flows[i])
			if err != nil {
				return err
			}
			bySource[i], errs[i] = j.findAtSource(ctx, &flows[i], s)
			if flows[i].Discovers() {
				// Without the source, any stream may be one that has been promoted already.
				byTarget[i], err = findAtTarget(&flows[i], s, func(cfg *js.StreamConfig) bool { return errs[i] != nil || wanted(cfg) })
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	var named, found []*pair
	for i := range flows {
		if flows[i].Discovers() {
			found = append(found, bySource[i]...)
		} else {
			named = append(named, bySource[i]...)
		}
	}
	// Where flows share a target stream, one that names it wins, and then one whose source has it.
	taken := map[jsapi.Stream]bool{}
	pairs := slices.DeleteFunc(slices.Concat(named, found, slices.Concat(byTarget...)), func(p *pair) bool {
		wasTaken := taken[p.target]
		taken[p.target] = true
		return wasTaken
	})
	slices.SortFunc(pairs, func(a, b *pair) int { return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Flow, b.Flow)) })
	if err := cmp.Or(errs...); err != nil {
		return pairs, &unlistedError{err}
	}
	if len(pairs) == 0 {
		return nil, errors.New("no stream matches")
	}
	return pairs, nil
}

// unlistedError says that a source may have streams that were not found.
type unlistedError struct{ cause error }

func (e *unlistedError) Error() string {
	return "the source's streams cannot be listed: " + e.cause.Error()
}

func (j *Job) findAtSource(ctx context.Context, flow *config.Flow, s *sites) (pairs []*pair, err error) {
	if !flow.Discovers() {
		return []*pair{s.pairFor(*flow)}, nil
	}
	if s.sourceErr != nil {
		return nil, s.sourceErr
	}
	flows, err := replicator.Flows(ctx, j.configOf([]config.Flow{*flow}))
	for _, found := range flows {
		pairs = append(pairs, s.pairFor(found))
	}
	return pairs, err
}

func findAtTarget(pattern *config.Flow, s *sites, wanted func(*js.StreamConfig) bool) (pairs []*pair, err error) {
	streams, err := s.targetStreams()
	if err != nil {
		return nil, fmt.Errorf("target: listing the streams: %w", err)
	}
	for _, info := range streams {
		if pattern.Takes(info.Config.Name) && wanted(&info.Config) {
			pair := s.pairFor(pattern.ForStream(info.Config.Name))
			pair.onlyAtTarget = true
			pairs = append(pairs, pair)
		}
	}
	return pairs, nil
}

// HasReplica reports whether a flow's target is a replica or, for a pattern, whether any is.
func (j *Job) HasReplica(ctx context.Context, flow *config.Flow) (bool, error) {
	conn, err := j.conns.Get(ctx, flow.Target())
	if err != nil {
		return false, fmt.Errorf("target: %w", err)
	}
	if !flow.Discovers() {
		info, err := (&pair{target: jsapi.Stream{Conn: conn, Name: flow.TargetStream}}).inspectTarget(ctx)
		return info != nil && replica.Is(&info.Config), err
	}
	streams, err := jsapi.Streams(ctx, conn)
	return slices.ContainsFunc(streams, func(info *js.StreamInfo) bool { return flow.Takes(info.Config.Name) && replica.Is(&info.Config) }), err
}

// configOf is the job's configuration with only these flows.
func (j *Job) configOf(flows []config.Flow) *config.Config {
	cfg := *j.config
	cfg.Streams, cfg.Heartbeats = flows, nil
	return &cfg
}

// forEach calls do for many items at once, and shows that as the job's progress.
func forEach[T any](j *Job, stage string, items []T, do func(T)) {
	var done atomic.Uint64
	j.begin(stage, func() (uint64, uint64) { return done.Load(), uint64(len(items)) })
	inParallel(items, func(item T) {
		do(item)
		done.Add(1)
	})
}

func inParallel[T any](items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = group.Wait() // each item keeps its own error
}

// only gives the items that keep says so of.
func only[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
