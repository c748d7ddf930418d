// Package sampling joins a flow's limiter, table of senders, state file, gossip and advisor.
//
// A node that takes over, or starts again after a crash, has the table as it
// was a moment before. If it then reads the source from [Sampler.Through], it
// samples and advises exactly as if nothing had happened.
package sampling

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/advisor"
	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/limiter"
)

const (
	// maxWaitingAdvisories is a timeout and an expire for each of a million senders.
	maxWaitingAdvisories = 2_000_000
	// flushTime is what advisories, and then gossip, each get when leading ends.
	flushTime = 250 * time.Millisecond
)

// Options describe one flow's sampling.
type Options struct {
	Site, StateStore string
	// Flow has been validated.
	Flow config.Flow
	// Conn carries gossip and advisories. It may be down at any time, or nil.
	Conn *nats.Conn
	// Predecessor, if set, sampled this flow before a reload, and has stopped. Its table is carried on.
	Predecessor *Sampler
	// DryRun reads the state file, and writes and publishes nothing.
	DryRun bool
	Logger *slog.Logger  // nil is silent
	Counts *StreamCounts // may be nil
}

// Sampler samples one flow, for as long as the flow lives on this node.
type Sampler struct {
	log     *slog.Logger
	counts  *StreamCounts
	table   *idtrack.Table
	limiter *limiter.Limiter
	// Each of these is nil if the flow has no use for it.
	store  *store
	gossip *idtrack.Gossip
	advice *advisor.Options
	clock  *streamClock

	// namedBy is what names a sender, and inherited the predecessor's table until Run has merged it.
	namedBy   string
	inherited *idtrack.Table

	heard, untracked, dropped atomic.Uint64

	loaded chan struct{}
	terms  sync.WaitGroup

	// The rest belongs to the goroutine that calls Admit.
	begun bool
	// These space out warnings.
	fullAt, overlongAt, aheadAt time.Time
	// believed is the latest time that was last known not to be too far ahead.
	believed idtrack.Time
}

// New starts nothing.
func New(opts Options) (*Sampler, error) {
	flow := &opts.Flow
	if !flow.Samples() || flow.WarnDuration <= 0 || flow.MaxSenders <= 0 {
		return nil, errors.New("sampling needs a validated flow with an inspect_duration")
	}
	s := &Sampler{
		log:     cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		counts:  cmp.Or(opts.Counts, &StreamCounts{}),
		loaded:  make(chan struct{}),
		namedBy: cmp.Or(flow.InspectField, flow.InspectHeader, strconv.Itoa(flow.InspectSubjectToken)),
	}
	if before := opts.Predecessor; before != nil && before.namedBy == s.namedBy {
		s.inherited = before.table
	}
	publishes := opts.Conn != nil && !opts.DryRun
	rules := idtrack.Rules{Warn: flow.WarnDuration, Forget: flow.InspectDuration, MaxSenders: flow.MaxSenders}
	if publishes && flow.Advisory != nil {
		rules.MaxEvents = maxWaitingAdvisories
		s.advice = &advisor.Options{
			Conn: opts.Conn, Site: opts.Site, Stream: flow.Stream, Flow: flow.Name, InspectField: s.namedBy,
			Subject: flow.Advisory.Subject, Reliable: flow.Advisory.Reliable, Logger: s.log,
			Published: func(kind idtrack.Kind) { s.counts.Advised[kind].Add(1) },
			Failed:    func(kind idtrack.Kind) { s.counts.Failed[kind].Add(1) },
			Dropped:   func() { s.dropped.Add(1) },
		}
	}
	s.table = idtrack.NewTable(rules)
	limits := limiter.Rules{
		Field: flow.InspectField, Header: flow.InspectHeader, SubjectToken: flow.InspectSubjectToken,
		Interval: flow.InspectDuration, SizeTrigger: int64(flow.SizeTrigger), ForceField: flow.InspectForceField,
	}
	if advice := flow.Advisory; advice != nil {
		// The source stream may store the advisories too. Taken for senders, each would cause another.
		limits.Exempt = func(m *connector.Message) bool { return advisor.IsAdvisory(advice.Subject, m.Subject, m.Data) }
	}
	s.limiter = limiter.New(limits, s.table)
	if opts.StateStore != "" {
		s.store = &store{file: idtrack.FileIn(opts.StateStore, flow.Stream, flow.Name), table: s.table, log: s.log, readOnly: opts.DryRun}
	}
	if flow.SourceSettings == nil {
		s.clock = &streamClock{}
	}
	if publishes {
		s.gossip = idtrack.NewGossip(s.table, idtrack.GossipOptions{
			Conn: opts.Conn, Stream: flow.Stream, Flow: flow.Name, Elected: flow.LeaderElectionName != "", Logger: s.log,
			Heard: func(entries int) { s.heard.Add(uint64(entries)) },
		})
	}
	return s, nil
}

// Run loads, saves and shares the table until ctx ends, whether or not this
// node leads. It saves once more then, so end ctx after the last term.
func (s *Sampler) Run(ctx context.Context) error {
	defer s.terms.Wait()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	if s.store != nil {
		s.store.load()
		running.Go(func() { s.store.run(ctx) })
	}
	if s.inherited != nil {
		s.table.Adopt(s.inherited.Snapshot())
		s.inherited = nil
	}
	close(s.loaded)
	if s.gossip != nil {
		return s.gossip.Run(ctx)
	}
	<-ctx.Done()
	return nil
}

// Lead says that this node starts to lead the flow, until done is called. It waits
// until [Sampler.Run] has loaded the table, and for a peer's if this node is not in step.
func (s *Sampler) Lead(ctx context.Context) (done func(), err error) {
	select {
	case <-s.loaded:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.gossip != nil {
		if err := s.gossip.Lead(ctx); err != nil {
			return nil, err
		}
	}
	// Advisories go on while the flow drains.
	term, endTerm := context.WithCancel(context.WithoutCancel(ctx))
	if s.advice != nil {
		s.terms.Go(func() { advisor.New(s.table, *s.advice).Run(term) })
	}
	return sync.OnceFunc(func() {
		s.Rewind()
		for start := time.Now(); s.table.Stats().Undelivered > 0 && time.Since(start) < flushTime; {
			time.Sleep(2 * time.Millisecond)
		}
		endTerm()
		if s.gossip != nil {
			flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTime)
			defer cancel()
			s.gossip.Yield(flush)
		}
	}), nil
}

// Through is the source's time up to which the table is complete, or zero.
func (s *Sampler) Through() time.Time { return s.table.Stats().Through.Time() }

// Admit says whether to copy the next message in source order. That is tentative until [Sampler.Confirm].
func (s *Sampler) Admit(m *connector.Message) bool {
	verdict := s.limiter.Admit(m, s.begin(s.timeOf(m)))
	if m.Kind == connector.Replayed {
		return verdict != limiter.Skip
	}
	switch verdict {
	case limiter.Skip:
		return false
	case limiter.Sample:
	case limiter.Forced:
		s.counts.Forced.Add(1)
	case limiter.Anonymous:
		s.counts.Anonymous.Add(1)
	case limiter.Untracked:
		s.untracked.Add(1)
		s.warnSeldom(&s.fullAt, "the table of senders is full, so new senders are copied unsampled; see max_senders")
	case limiter.Overlong:
		s.untracked.Add(1)
		s.warnSeldom(&s.overlongAt, "a sender's name is over 64 KiB, so its messages are copied unsampled")
	}
	return true
}

// Pass is Admit for a message that is too old to copy. It still shows that its sender lived.
func (s *Sampler) Pass(m *connector.Message) { s.limiter.Pass(m, s.begin(s.timeOf(m))) }

// begin has a new table stand just before the first message, and says so at once,
// so that even a crash in the first second leaves a time to replay from.
func (s *Sampler) begin(first idtrack.Time) idtrack.Time {
	if !s.begun {
		s.begun = true
		if s.Through().IsZero() {
			s.table.Advance(first - 1)
		}
		s.publishNow()
	}
	return first
}

// publishNow waits for the file only if that takes no time to speak of.
func (s *Sampler) publishNow() {
	const few = 10_000
	if s.gossip != nil {
		s.gossip.Hurry()
	}
	if stats := s.table.Stats(); s.store != nil && stats.Senders+stats.Undelivered < few {
		s.store.save()
	}
}

// timeOf is the message's own time, unless it has none or one so far ahead
// that believing it would expire every sender.
func (s *Sampler) timeOf(m *connector.Message) idtrack.Time {
	at := idtrack.At(m.Time)
	if at != 0 && at <= s.believed {
		return at
	}
	now := idtrack.At(time.Now())
	s.believed = now.Add(idtrack.MaxSkew)
	if at > s.believed {
		s.warnSeldom(&s.aheadAt, "the source's clock is over an hour ahead, so messages are sampled by this host's")
	} else if at != 0 {
		return at
	}
	return now
}

func (s *Sampler) warnSeldom(last *time.Time, message string) {
	if time.Since(*last) > time.Minute {
		*last = time.Now()
		s.log.Warn(message)
	}
}

// Confirm says that the oldest n messages that went through Admit or Pass, copied or not, are confirmed.
func (s *Sampler) Confirm(n int) { s.limiter.Confirm(n) }

// Refuse says that the next message to be confirmed was set aside, not copied.
func (s *Sampler) Refuse() { s.limiter.Refuse() }

// Quiet says that all that the source stored up to t has been confirmed. For a
// stream, t is the source's time when this host heard so.
func (s *Sampler) Quiet(t time.Time) {
	if s.clock != nil {
		t = s.clock.idleUntil(t)
	}
	if now := time.Now(); t.After(now.Add(idtrack.MaxSkew)) {
		t = now
	}
	s.table.Advance(idtrack.At(t))
}

// Rewind forgets whatever is not confirmed.
func (s *Sampler) Rewind() { s.limiter.Rewind() }

// Reset samples afresh the replay that refills a new target. The replay repeats no advisory.
func (s *Sampler) Reset() {
	s.limiter.Rewind()
	s.table.Reset(idtrack.At(time.Now()))
	s.begun = false
	// With the table from before, a successor would skip the rest of the replay.
	s.publishNow()
}
