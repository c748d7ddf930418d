package resume

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
)

// ErrSearch is wrapped by the faults of reading the target.
var ErrSearch = errors.New("finding the last copy")

// EndBatch ends a batch that may still be open, and waits until all that it took is stored. subject is one of its copies'.
type EndBatch func(ctx context.Context, id, subject string) error

// History is what a process remembers of its earlier attempts at a flow. The zero value is before the first.
type History struct {
	// target has no copy between the confirmed one and searchedTo.
	target     string
	searchedTo uint64
	// Other processes' copies up to seenTo are old news.
	seenTo uint64
	// prefixes are those of the recent attempts' batch ids.
	prefixes []string
}

// Begin notes the start of an attempt's batch ids.
func (h *History) Begin(prefix string) {
	const kept = 64 // copies of an earlier attempt are taken for another process's, which costs only a pause
	h.prefixes = append(h.prefixes[max(len(h.prefixes)-kept, 0):], prefix)
}

// Recalls reports whether a batch is of a recent attempt.
func (h *History) Recalls(batch string) bool {
	for _, prefix := range h.prefixes {
		if strings.HasPrefix(batch, prefix) {
			return true
		}
	}
	return false
}

// Settled notes a decision that has been saved.
func (h *History) Settled(facts Facts) {
	h.target, h.seenTo = facts.Target.ID, facts.CheckedTo
	h.searchedTo = facts.CheckedTo
	if facts.ResendIsFree {
		h.searchedTo = 0 // the checkpoint does not record the copies that were found
	}
}

// Competitor is the error for a copy that another process has stored.
func Competitor(sourceSeq uint64) error {
	return fmt.Errorf("%w: it has stored source sequence %d; to run a flow on several nodes, set leader_election_name", connector.ErrRival, sourceSeq)
}

// gathering is the state of one call of [Flow.Gather].
type gathering struct {
	flow *Flow
	Facts
	origin *provenance.Incarnation
	// cover is the flow's, or ">" if the copies may have been made under another.
	cover string
	// target is the latest that is known of the target's state.
	target *js.StreamInfo
}

// Gather finds out where the flow stands. end is nil where no batch can be open, or none may be ended.
// It fails with [connector.ErrRival], and disturbs nothing, if another process has copied since the last attempt.
func (f *Flow) Gather(ctx context.Context, c checkpoint.Checkpoint, history *History, end EndBatch) (Facts, error) {
	g := &gathering{flow: f, origin: provenance.NewIncarnation(f.Source.Stream, c.Formerly), cover: f.Cover, target: f.Target.Info}
	if c.Confirmed.After > g.target.State.LastSeq { // another process may have come that far since the target was opened
		var err error
		if g.target, err = f.Target.Current(ctx); err != nil {
			return Facts{}, err
		}
	}
	g.Checkpoint, g.CheckedTo = c, g.target.State.LastSeq
	g.Known = f.isTargetOf(c.Confirmed) && c.Confirmed.After <= g.CheckedTo
	if c.Confirmed.Target != "" && c.Confirmed.Cover != f.Cover { // the filter or the mapping was edited
		g.cover = ">"
	}
	if err := g.findCopies(ctx, history); err != nil {
		return Facts{}, fmt.Errorf("%w: %w", ErrSearch, err)
	}
	if !g.Known && g.Newest == nil {
		if err := f.CheckRestored(ctx, g.Restored.Seq); err != nil {
			return Facts{}, err
		}
	}
	if err := g.yield(history); err != nil {
		return Facts{}, err
	}
	if end != nil {
		if err := g.fenceOff(ctx, end); err != nil {
			return Facts{}, err
		}
		if err := g.findHole(ctx); err != nil {
			return Facts{}, fmt.Errorf("%w: %w", ErrSearch, err)
		}
	}
	if err := g.locatePosition(ctx); err != nil {
		return Facts{}, fmt.Errorf("source: %w", err)
	}
	return g.finish(ctx)
}

// isTargetOf reports whether a confirmation is about the target, though its creation time may have moved since.
func (f *Flow) isTargetOf(c checkpoint.Confirmation) bool {
	if c.Target == f.Target.ID {
		return true
	}
	if c.Address != f.Address || c.Millis == 0 || Replicated(f.Target.Info) || f.Target.ID == f.Source.ID {
		return false
	}
	// A stream that was made anew is younger than the last confirmation, and than its own messages.
	info := f.Target.Info
	predatesItself := provenance.Inherited(f.Target) || info.State.LastSeq > 0 && info.State.LastTime.Before(info.Created)
	return info.Created.UnixMilli() <= c.Millis || predatesItself && provenance.CreationTimeMayMove(f.Target)
}

// findCopies looks above the confirmed position, or everywhere if that is of no use.
func (g *gathering) findCopies(ctx context.Context, history *History) error {
	if g.Known {
		after := g.Checkpoint.Confirmed.After
		if history.target == g.flow.Target.ID && history.searchedTo <= g.CheckedTo {
			after = max(after, history.searchedTo)
		}
		if err := g.findNewest(ctx, after); err != nil {
			return err
		}
		lost, err := g.lostConfirmed(ctx)
		if err != nil {
			return err
		}
		if !lost {
			return g.checkUnrecorded(ctx)
		}
		g.Known, g.Newest = false, nil
	}
	if err := g.findNewest(ctx, 0); err != nil || g.Newest != nil {
		return err
	}
	var err error
	g.Restored, err = g.flow.RestoredTo(ctx)
	return err
}

// findNewest looks for a copy above after.
func (g *gathering) findNewest(ctx context.Context, after uint64) error {
	upTo, err := g.flow.narrow(ctx, g.latest(), after, g.CheckedTo)
	if err != nil {
		return err
	}
	// The same names may be on the old tool's copies, on those of an earlier source, and on another site's.
	trusted := func(c *provenance.Copy) bool {
		isConfirmedSource := c.SourceID != "" && c.SourceID == g.Checkpoint.Confirmed.Source
		return isConfirmedSource || g.origin.Postdates(c.Hop) && mirrorIsBehind(g.flow.Source.Info, c.Point()) // then locating it waits
	}
	likely := func(c *provenance.Copy) (bool, error) {
		if trusted(c) {
			return true, nil
		}
		g.EarlierSource = g.EarlierSource || c.SourceID != g.flow.Source.ID && g.origin.Postdates(c.Hop)
		ruledOut, err := g.origin.RulesOut(ctx, c.Hop)
		return !ruledOut, err
	}
	certain := func(c *provenance.Copy) (bool, error) {
		if trusted(c) {
			return true, nil
		}
		return g.origin.Proves(ctx, c.Hop)
	}
	found, err := g.flow.find(ctx, search{filter: g.cover, after: after, upTo: upTo, stretch: streamlog.ShortStretch, likely: likely, certain: certain})
	if found != nil {
		g.Newest, g.CheckedTo = found, max(g.CheckedTo, found.TargetSeq)
	}
	return err
}

// yield backs off from a process that has copied since the last attempt.
func (g *gathering) yield(history *History) error {
	latest := g.latest()
	if history.target != g.flow.Target.ID || latest.After <= history.seenTo || latest.Copied.Seq == 0 || history.Recalls(latest.Batch) {
		return nil
	}
	history.seenTo = latest.After
	return Competitor(latest.Copied.Seq)
}

// fenceOff ends the newest copy's batch and looks again, until nothing more has arrived.
func (g *gathering) fenceOff(ctx context.Context, end EndBatch) (err error) {
	for latest := g.latest(); latest.Batch != "" && latest.Batch != g.Ended; latest = g.latest() {
		if err := end(ctx, latest.Batch, latest.Subject); err != nil {
			return fmt.Errorf("holding at source sequence %d: %w", latest.Copied.Whole()+1, err)
		}
		g.Ended = latest.Batch
		if g.target, err = g.flow.Target.Current(ctx); err != nil {
			return err
		}
		after := g.CheckedTo
		g.CheckedTo = g.target.State.LastSeq
		if err := g.findNewest(ctx, after); err != nil {
			return fmt.Errorf("%w: %w", ErrSearch, err)
		}
	}
	return nil
}

// locatePosition finds the newest copy's original in the source as it is now.
func (g *gathering) locatePosition(ctx context.Context) (err error) {
	c, source := &g.Checkpoint, g.flow.Source.Stream
	g.ResendIsFree = g.resendIsFree()
	latest := g.confirmed()
	if latest.Copied.Seq == 0 {
		return nil
	}
	// Any other id has been checked against the source.
	isConfirmedSource := g.Newest == nil || g.Newest.SourceID == c.Confirmed.Source
	related := !isConfirmedSource || g.Restored.Seq > 0 || c.Confirmed.Source == source.ID || strings.Contains(c.Formerly, c.Confirmed.Source)
	g.Position, err = Locate(ctx, source, latest.Copied, related)
	return err
}

// resendIsFree reports whether a queue still has the ids of all that was copied since the checkpoint.
// Its consumers may have taken the copies that would show a hole, so it is safer to send those again.
func (g *gathering) resendIsFree() bool {
	cfg, confirmed := &g.target.Config, &g.Checkpoint.Confirmed
	age := g.target.TimeStamp.Sub(time.UnixMilli(confirmed.Millis))
	return g.Known && g.Newest != nil && g.Hole == nil && g.Newest.SourceID == g.flow.Source.ID && g.Newest.Round == confirmed.Round &&
		cfg.Retention != js.LimitsPolicy && !Replicated(g.target) && !g.flow.Selective && age < cfg.Duplicates/2
}

func (g *gathering) finish(ctx context.Context) (_ Facts, err error) {
	source, target := g.flow.Source, g.target
	g.Source = SourceFacts{ID: source.ID, First: source.Info.State.FirstSeq, Last: source.Info.State.LastSeq, Durable: source.Durable}
	g.Target = TargetFacts{
		ID: g.flow.Target.ID, Address: g.flow.Address, Cover: g.flow.Cover, Rule: g.flow.Rule,
		Replicated: Replicated(target), Queue: target.Config.Retention != js.LimitsPolicy, Removed: Removed(target), Refills: g.flow.Refills,
	}
	if g.flow.Filter == "" && g.Checkpoint.First <= max(g.Source.First, 1) {
		g.Source.Backlog = source.Info.State.Msgs
	}
	confirmed := g.confirmed()
	confirmed.Copied = g.Position
	g.Purged, err = g.flow.WasPurged(ctx, target, confirmed)
	return g.Facts, err
}
