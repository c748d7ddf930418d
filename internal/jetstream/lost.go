package jetstream

import (
	"context"
	"errors"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// This file is about copies that a target lacks, though the flow's position has passed them.

// noticeLoss looks for copies that went with the target's newest messages, as in a power cut
// or a restore of its disk. Other writers may have taken their sequences since. A copy
// that was deleted leaves its sequence empty, which tells the two apart.
func (s *resumption) noticeLoss(ctx context.Context) error {
	flow, confirmed := &s.env.Flow, s.mark.Anchor
	// With keep_msg_id, a copy may rightly have been dropped as another writer's duplicate.
	if !s.known || flow.KeepMsgID || s.info.Config.Retention != js.LimitsPolicy {
		return nil
	}
	lost, err := s.lacksCopy(ctx, confirmed)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", errSearch, err)
	case lost:
		s.known, s.last, s.anchor = false, nil, anchor{Source: confirmed.Source}
		return s.findLast(ctx, 0)
	}

	// What only the durable has passed was either skipped or lost, and reading it again settles which.
	from := s.mark.unanchoredFrom
	if from == 0 || s.mark.Floor <= s.anchor.Copied.whole() || flow.Samples() {
		return nil
	}
	state := &s.info.State
	whole := state.NumDeleted == 0 && state.FirstSeq <= s.anchor.After+1
	if !whole {
		if whole, err = s.holdsAllFrom(ctx, s.anchor.After+1, func(*connector.Message) bool { return true }); err != nil {
			return fmt.Errorf("%w: %w", errSearch, err)
		}
	}
	if whole {
		s.from.at = point{Seq: from - 1}
		s.from.edit(func(b *bookmark) { b.Floor = from - 1 })
	}
	return nil
}

// lacksCopy reports whether the copy that a names is certainly not on the target, and was not deleted.
func (s *resumption) lacksCopy(ctx context.Context, a anchor) (bool, error) {
	from := max(a.After, 1)
	if c := s.last; c != nil {
		if c.StreamID != a.Source || pointAt(c.Stamp).compare(a.Copied) >= 0 {
			return false, nil
		}
		from = c.seq + 1
	}
	if a.Copied.Seq == 0 {
		return false, nil
	}
	isOther := func(m *connector.Message) bool {
		if c := s.stamped(m); c != nil {
			return c.StreamID == a.Source && pointAt(c.Stamp).compare(a.Copied) < 0
		}
		hop, _ := provenance.LastHop(m.Header, s.env.Flow.Stream) // the flow may have been renamed
		return !s.mayBeBare(m, a) && (hop.Seq != a.Copied.Seq || hop.Millis != a.Copied.Millis)
	}
	if m := s.atAnchor; m != nil && m.Position.Seq == from && !isOther(m) {
		return false, nil
	}
	return s.holdsAllFrom(ctx, from, isOther)
}

// fetchAnchor gets the message that [resumption.lacksCopy] looks at first. Done while
// the stream's info is on its way, that spares a restart one round trip.
func (w *writer) fetchAnchor(ctx context.Context) {
	if w.from == nil {
		return
	}
	if a := w.from.bookmark().Anchor; a.Copied.Seq > 0 && a.After > 0 {
		w.atAnchor, _ = w.stream.Get(ctx, a.After) // it is asked for again if need be
	}
}

// holdsAllFrom reports whether each sequence of the target from seq on has a message, and that is as wanted.
func (s *resumption) holdsAllFrom(ctx context.Context, seq uint64, wanted func(*connector.Message) bool) (bool, error) {
	if seq > s.upTo {
		return true, nil
	}
	// The first nearly always decides.
	if m, err := s.stream.Get(ctx, seq); m == nil || !wanted(m) {
		return false, err
	}
	seq++
	errOther := errors.New("another message")
	err := streamread.Scan(ctx, s.stream, js.LimitsPolicy, streamread.Range{From: seq, HeadersOnly: true}, s.upTo, func(m *connector.Message) error {
		if m.Position.Seq != seq || !wanted(m) {
			return errOther
		}
		seq++
		return nil
	})
	if errors.Is(err, errOther) {
		return false, nil
	}
	return seq > s.upTo, err
}

// stepOverHole keeps the flow from resuming behind a message that was refused for lack of room.
// An unreplicated stream checks that twice. If the room went in between, the batch
// stays open, and takes later messages that fit. Those are disregarded, and so copied again.
func (r *run) stepOverHole(ctx context.Context, a answers) error {
	if !r.marks() || !r.unreplicated() || !jsapi.Is(a.fault, jsapi.AccountFull, jsapi.ServerFull) || a.faultAt <= r.confirmed || a.faultAt >= r.sent {
		return nil
	}
	// Whatever this is answered with, the server has dealt with all that was sent before.
	if err := r.endBatch(ctx, r.batch.id, r.subject); err != nil && !jsapi.Is(err, jsapi.AccountFull, jsapi.ServerFull) {
		return err
	}
	refused := r.pending[a.faultAt-r.confirmed-1]
	c, err := r.newestCopy(ctx, r.anchor.After)
	if c == nil || c.BatchID != r.marked || pointAt(c.Stamp).compare(pointOf(refused)) < 0 {
		return err
	}
	r.env.Logger.Warn("the target refused a message and stored later ones, which will be repeated after it", "refused", refused.Position.Seq, "stored_up_to", c.Seq)
	r.confirmUpTo(a, a.faultAt-1, 0)
	r.anchor.After, r.anchor.Batch, r.anchor.Subject = c.seq, c.BatchID, c.subject
	r.from.edit(func(b *bookmark) { b.Anchor, r.from.urgent, r.from.progressed = r.anchor, true, true })
	return a.fault
}
