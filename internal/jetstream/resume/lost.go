package resume

import (
	"context"
	"errors"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// A target can lose its newest messages, as in a power cut or a restore of its disk, and
// other writers can take their sequences. Two things tell that from a copy that was deleted. A deletion
// leaves its sequence empty. And a message that took a lost one's sequence is younger than the confirmation.

// lostConfirmed reports whether the last confirmed copy is certainly not on the target, and was not deleted.
func (g *gathering) lostConfirmed(ctx context.Context) (bool, error) {
	confirmed, target := g.Checkpoint.Confirmed, g.flow.Target
	isEarlier := func(c *provenance.Copy) bool {
		return c.SourceID == confirmed.Source && c.Point().Compare(confirmed.Copied) < 0
	}
	if confirmed.Copied.Seq == 0 || g.Newest != nil && !isEarlier(g.Newest) {
		return false, nil
	}
	isAnother := func(m *connector.Message) bool {
		if c := g.flow.Names.CopyOf(m); c != nil {
			return isEarlier(c)
		}
		renamed, _ := provenance.LastHop(m.RawHeader, g.flow.Source.Name())
		isOriginal := provenance.PointOf(m) == confirmed.Copied
		return !g.flow.mayBeBare(m, confirmed) && !isOriginal && renamed.Point() != confirmed.Copied
	}

	from := max(confirmed.After, 1)
	if g.Newest != nil {
		from = g.Newest.TargetSeq + 1
	}
	first, err := target.Get(ctx, from) // it nearly always decides
	if err != nil || first != nil && !isAnother(first) {
		return false, err
	}
	upTo := g.CheckedTo
	if confirmed.Millis > 0 {
		younger, err := target.SeqAt(ctx, g.target, time.UnixMilli(confirmed.Millis+1))
		if err != nil || younger <= confirmed.After {
			return err == nil, err
		}
		upTo = min(upTo, younger-1)
	}
	switch {
	case g.flow.KeepsIDs: // the copy may rightly have been dropped as another writer's duplicate
		return false, nil
	case confirmed.Millis == 0 && target.Info.Config.Retention != js.LimitsPolicy:
		return false, nil
	case from > upTo:
		return true, nil
	case first == nil:
		return false, nil
	}
	return g.holdsEach(ctx, from+1, upTo, isAnother)
}

// checkUnrecorded looks at what only the durable consumer has passed. If the target has removed
// nothing since the newest copy, those messages were skipped or lost, and reading them again settles which.
func (g *gathering) checkUnrecorded(ctx context.Context) (err error) {
	latest := g.latest()
	if g.Checkpoint.UnrecordedFrom == 0 || g.Checkpoint.Floor <= latest.Copied.Whole() || g.flow.Samples || g.flow.KeepsIDs {
		return nil
	}
	g.ReadAgain = holdsAllAfter(g.target, latest.After)
	if !g.ReadAgain && g.target.Config.Retention == js.LimitsPolicy {
		g.ReadAgain, err = g.holdsEach(ctx, latest.After+1, g.CheckedTo, anyMessage)
	}
	return err
}

func anyMessage(*connector.Message) bool { return true }

// holdsEach reports whether each sequence of the target in a range has a message, and that is as wanted.
func (g *gathering) holdsEach(ctx context.Context, from, upTo uint64, wanted func(*connector.Message) bool) (bool, error) {
	if from > upTo {
		return true, nil
	}
	errOther := errors.New("another message")
	err := g.flow.Target.Scan(ctx, connector.Range{From: from, HeadersOnly: true}, upTo, func(m *connector.Message) error {
		if m.Position.Seq != from || !wanted(m) {
			return errOther
		}
		from++
		return nil
	})
	if errors.Is(err, errOther) {
		return false, nil
	}
	return from > upTo && err == nil, err
}
