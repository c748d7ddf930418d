package resume

import (
	"context"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// CheckRestored fails if it is unclear what a target with no copies has had. last is what [Flow.RestoredTo] gave.
// To guess would skip messages, or put old ones over newer ones.
func (f *Flow) CheckRestored(ctx context.Context, last uint64) error {
	if err := f.checkNoneLeftOut(ctx, last); err != nil {
		return err
	}
	next, err := f.nextGone(ctx, last)
	if next == nil || f.HasStart {
		return err
	}
	twins := f.Source.ID == f.Target.ID
	predatesTarget := last > 0 && next.Time.Before(f.Target.Info.Created)
	if !twins && !predatesTarget && !f.mayBeFromTarget(next) {
		return nil
	}
	if loops, err := f.Loops(ctx, next); loops || err != nil {
		return err
	}
	return fmt.Errorf("one stream may have been restored from the other's backup, and sr cannot tell whether the target already had "+
		"the source's messages from sequence %d on; set start_sequence to the first source sequence that was not in the backup", next.Position.Seq)
}

// checkNoneLeftOut fails if the target has only some of the source's messages up to last, as a filtered mirror has.
func (f *Flow) checkNoneLeftOut(ctx context.Context, last uint64) error {
	cfg, state := &f.Target.Info.Config, &f.Target.Info.State
	from := max(f.First, f.Source.Info.State.FirstSeq)
	if hasLimits(cfg) {
		from = max(from, state.FirstSeq)
	}
	if from > last || Discards(cfg) || holdsAllAfter(f.Target.Info, from-1) {
		return nil
	}
	wanted, err := count(ctx, f.Source.Stream, f.Filter, from, last)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	held, err := count(ctx, f.Target, f.Cover, from, last)
	if err != nil || held >= wanted {
		return err
	}
	return fmt.Errorf("stream %s has the source's own messages up to sequence %d, but only %d of %d; "+
		"empty it to have all copied, or set start_sequence to %d to go on without the rest", f.Target.Name(), last, held, wanted, last+1)
}

func hasLimits(cfg *js.StreamConfig) bool {
	return cfg.MaxAge > 0 || cfg.MaxMsgs > 0 || cfg.MaxBytes > 0
}

func count(ctx context.Context, stream connector.Stream, filter string, from, last uint64) (n int, err error) {
	err = stream.Scan(ctx, connector.Range{Filter: filter, From: from, HeadersOnly: true}, last, func(*connector.Message) error {
		n++
		return nil
	})
	return n, err
}

// nextGone gives the source's next message after seq, if the target has used that sequence and has no message there now.
func (f *Flow) nextGone(ctx context.Context, seq uint64) (*connector.Message, error) {
	if Removed(f.Target.Info) == 0 {
		return nil, nil
	}
	next, err := f.Source.Next(ctx, "", max(seq+1, f.First))
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	if next == nil || next.Position.Seq > f.Target.Info.State.LastSeq {
		return nil, nil
	}
	if held, err := f.Target.Get(ctx, next.Position.Seq); held != nil || err != nil {
		return nil, err
	}
	return next, nil
}

// mayBeFromTarget reports whether the source got m by a restore, and the target was there when m was first stored.
func (f *Flow) mayBeFromTarget(m *connector.Message) bool {
	source, target := f.Source.Info, f.Target.Info
	wasRestored := provenance.Inherited(f.Source.Stream) && source.Config.Mirror == nil && m.Time.Before(source.Created)
	return wasRestored && source.Config.Name == target.Config.Name && !m.Time.Before(target.Created)
}
