// Package sampling joins a flow's limiter, table of senders, state file, gossip and advisor.
package sampling

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/limiter"
)

// Options describe one flow's sampling.
type Options struct {
	Site, StateStore string
	// Flow has been validated.
	Flow config.Flow
	// Conn carries gossip and advisories. It may be down at any time, or nil.
	Conn *nats.Conn
	// DryRun reads the state file, and writes and publishes nothing.
	DryRun  bool
	Logger  *slog.Logger // nil is silent
	Metrics *Metrics     // nil exports nothing
}

// Sampler samples one flow, for as long as the flow lives on this node.
type Sampler struct {
	log     *slog.Logger
	series  series
	table   *idtrack.Table
	limiter *limiter.Limiter
}

// New starts nothing.
func New(opts Options) (*Sampler, error) {
	flow := &opts.Flow
	if !flow.Samples() {
		return nil, errors.New("sampling needs an inspect_duration")
	}
	s := &Sampler{
		log:    cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		series: cmp.Or(opts.Metrics, NewMetrics(nil)).bind(opts.Site, flow.Stream, flow.Name),
		table:  idtrack.NewTable(idtrack.Rules{Warn: flow.WarnDuration, Forget: flow.InspectDuration, MaxSenders: flow.MaxSenders}),
	}
	s.limiter = limiter.New(limiter.Rules{
		Field: flow.InspectField, Header: flow.InspectHeader, SubjectToken: flow.InspectSubjectToken,
		Interval: flow.InspectDuration, SizeTrigger: int64(flow.SizeTrigger), ForceField: flow.InspectForceField,
	}, s.table)
	return s, nil
}

// Run keeps the table until ctx ends.
func (s *Sampler) Run(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Lead says that this node starts to lead the flow, until done is called.
func (s *Sampler) Lead(ctx context.Context) (done func(), err error) { return s.Rewind, ctx.Err() }

// Through is the source's time up to which the table is complete, or zero.
func (s *Sampler) Through() time.Time { return s.table.Stats().Through.Time() }

// Admit says whether to copy the next message in source order. That is tentative until [Sampler.Confirm].
func (s *Sampler) Admit(m *connector.Message) bool {
	return s.limiter.Admit(m, idtrack.At(m.Time)) != limiter.Skip
}

// Confirm says that the oldest n messages that went through Admit, copied or not, are confirmed.
func (s *Sampler) Confirm(n int) { s.limiter.Confirm(n) }

// Quiet says that all that the source stored up to t has been confirmed.
func (s *Sampler) Quiet(t time.Time) { s.table.Advance(idtrack.At(t)) }

// Rewind forgets whatever is not confirmed.
func (s *Sampler) Rewind() { s.limiter.Rewind() }

// Reset samples afresh the replay that refills a new target. The replay repeats no advisory.
func (s *Sampler) Reset() {
	s.limiter.Rewind()
	s.table.Reset(idtrack.At(time.Now()))
}
