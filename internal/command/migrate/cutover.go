package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/replicator"
)

// CutoverOptions narrow or force a cutover.
type CutoverOptions struct {
	// Only names the consumers to move, if not all. No stream is then handed over.
	Only []string
	// ConsumersOnly hands no stream over.
	ConsumersOnly bool
	// StreamsOnly hands the streams over, and leaves the consumers and the sources alone.
	StreamsOnly bool
	// AssumeStopped takes the user's word that no flow is writing.
	AssumeStopped bool
}

// Cutover is the plan for moving applications to the targets, and then what has come of it.
type Cutover struct {
	Consumers []*Step     `json:"consumers"`
	Streams   []*Handover `json:"streams"`

	options CutoverOptions
	// reads counts the bytes that may be on their way from the servers.
	reads *semaphore.Weighted

	mu       sync.Mutex
	failures []error
}

// Flows share a connection, which the server drops if they ask for too much together.
const (
	mostReadAtOnce = 2 << 20
	readBudget     = reading * mostReadAtOnce
)

// fail notes what has gone wrong, if anything has.
func (c *Cutover) fail(what string, err error) {
	if err == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures = append(c.failures, fmt.Errorf("%s: %w", what, err))
}

// Err is nil only if nothing was refused and nothing has failed.
func (c *Cutover) Err() error {
	const mostNamed = 10
	errs := slices.SortedFunc(slices.Values(c.failures), func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	if len(errs) > mostNamed {
		errs = append(errs[:mostNamed], fmt.Errorf("and %d more failures", len(errs)-mostNamed))
	}
	refused := 0
	for _, s := range c.Consumers {
		if s.Action == Refuse {
			refused++
		}
	}
	if refused > 0 {
		errs = append(errs, fmt.Errorf("%d of %d consumers refused", refused, len(c.Consumers)))
	}
	if c.options.StreamsOnly && slices.ContainsFunc(c.Streams, func(h *Handover) bool { return h.Action == Wait }) {
		errs = append(errs, errors.New("a stream cannot be handed over yet"))
	}
	return errors.Join(errs...)
}

// route is the flows from one stream to another. Each may carry a part of a consumer's messages.
type route struct {
	pairs []*pair
	// fanIn says that another route has the same target.
	fanIn bool
}

// PlanCutover finds where each durable consumer goes on at its target, and which targets can be handed over. It changes nothing.
// A flow that fails holds up no other, and shows in [Cutover.Err].
func (j *Job) PlanCutover(ctx context.Context, options CutoverOptions) (*Cutover, error) {
	c := &Cutover{Consumers: []*Step{}, Streams: []*Handover{}, options: options, reads: semaphore.NewWeighted(readBudget)}
	if !slices.ContainsFunc(j.Config.Streams, func(f config.Flow) bool { return betweenStreams(&f) }) {
		return nil, errNoStreamFlow
	}
	var routes []*route
	sourceless := j.Config.Streams
	if !options.StreamsOnly {
		routes, sourceless = j.openRoutes(ctx, c)
	}

	steps := j.planConsumers(ctx, c, routes)
	c.Consumers = append(c.Consumers, steps...)
	if len(options.Only) == 0 && !options.ConsumersOnly {
		j.planHandovers(ctx, c, listHandovers(routes, steps), sourceless)
	}

	if len(c.failures) > 0 {
		return c, ctx.Err()
	}
	if len(routes) == 0 && len(sourceless) == 0 {
		return nil, errNoStreamFlow
	}
	for _, name := range options.Only {
		if !slices.ContainsFunc(steps, func(s *Step) bool { return s.Consumer == name }) {
			return nil, fmt.Errorf("no source has a durable consumer called %s", name)
		}
	}
	return c, nil
}

var errNoStreamFlow = errors.New("there is no flow from one stream to another")

// isSourceDown tells a source that has failed from one that is named wrongly.
func isSourceDown(err error) bool {
	const streamOffline = 10118
	_, unlisted := errors.AsType[*jsapi.UnlistedError](err)
	silent := errors.Is(err, connector.ErrUnreachable) || errors.Is(err, nats.ErrTimeout) || errors.Is(err, nats.ErrNoResponders)
	return unlisted || silent || jsapi.Is(err, jsapi.ClusterUnavailable, streamOffline)
}

// openRoutes also gives the flows whose sources are down, patterns among them.
func (j *Job) openRoutes(ctx context.Context, c *Cutover) (routes []*route, sourceless []config.Flow) {
	const notMoved = "the source is down, so its consumers stay where the last cutover put them"
	flows, err := replicator.Flows(ctx, j.Config)
	if isSourceDown(err) {
		sourceless = slices.DeleteFunc(slices.Clone(j.Config.Streams), func(f config.Flow) bool { return !f.Discovers() })
		c.fail(notMoved, err)
	} else {
		c.fail("finding the streams", err)
	}

	flows = slices.DeleteFunc(flows, func(f config.Flow) bool { return !betweenStreams(&f) })
	j.total.Add(uint64(len(flows)))
	pairs, errs := make([]*pair, len(flows)), make([]error, len(flows))
	_ = each(atOnce, len(flows), func(i int) error {
		pairs[i], errs[i] = j.openPairWithin(ctx, &flows[i], c.reads)
		return nil
	})

	// A consumer that was placed by only some of its flows could miss the others' messages.
	streamsOf := func(flow *config.Flow) [2]string { return [2]string{flow.Stream, flow.TargetStream} }
	incomplete := map[[2]string]bool{}
	for i, err := range errs {
		if err == nil {
			continue
		}
		incomplete[streamsOf(&flows[i])] = true
		what := nameOf(&flows[i]).String()
		if _, atSource := errors.AsType[sourceError](err); atSource && isSourceDown(err) {
			sourceless = append(sourceless, flows[i])
			what += ": " + notMoved
		}
		c.fail(what, err)
	}
	return joinPairs(slices.DeleteFunc(pairs, func(p *pair) bool { return p == nil || incomplete[streamsOf(&p.flow)] })), sourceless
}

// openPairWithin is [Job.openPair] for many flows at once.
func (j *Job) openPairWithin(ctx context.Context, flow *config.Flow, reads *semaphore.Weighted) (*pair, error) {
	p, err := j.openEnds(ctx, flow)
	if err != nil {
		return nil, err
	}
	release, err := p.reserve(ctx, reads)
	if err != nil {
		return nil, err
	}
	defer release()
	if err := j.findCopies(ctx, p); err != nil {
		return nil, err
	}
	return p, nil
}

// reserve waits until there is room for about as many bytes as a search of the two streams has on their way.
// So hundreds of small streams are searched at once, and only a few large ones.
func (p *pair) reserve(ctx context.Context, reads *semaphore.Weighted) (release func(), err error) {
	const headersOfOne, wholeMessages = 256, 16
	var bytes uint64
	for _, e := range []*end{&p.source, &p.target} {
		state := &e.info.State
		bytes = max(bytes, state.Msgs*headersOfOne+wholeMessages*state.Bytes/max(state.Msgs, 1))
	}
	weight := int64(min(bytes, mostReadAtOnce))
	return func() { reads.Release(weight) }, reads.Acquire(ctx, weight)
}

func joinPairs(pairs []*pair) (routes []*route) {
	byEnds, sources := map[[2]string]*route{}, map[string]int{}
	for _, p := range pairs {
		ends := [2]string{p.sourceID, p.targetID}
		if byEnds[ends] == nil {
			byEnds[ends] = &route{}
			routes = append(routes, byEnds[ends])
			sources[p.targetID]++
		}
		byEnds[ends].pairs = append(byEnds[ends].pairs, p)
	}
	for ends, r := range byEnds {
		r.fanIn = sources[ends[1]] > 1
	}
	return routes
}
