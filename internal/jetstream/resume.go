package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Resume finds the last copy, fences off its writer, and moves the reader there.
func (w *writer) Resume(ctx context.Context) error {
	if err := w.placeSource(ctx); err != nil {
		return err
	}
	if w.marks() {
		err := w.resume(ctx)
		if errors.Is(err, natsconn.ErrDenied) && errors.Is(err, errSearch) && w.env.Flow.NoTargetCreate {
			w.goBlind(err)
		} else if err != nil {
			return err
		}
	}
	w.atAnchor = nil
	if !w.env.DryRun {
		w.prepareTidying(ctx)
		w.start()
	}
	return nil
}

var errSearch = errors.New("finding the last copy")

func (w *writer) resume(ctx context.Context) error {
	mark := w.from.bookmark()
	s := &resumption{writer: w, mark: mark, anchor: mark.Anchor, cover: w.cover, upTo: w.info.State.LastSeq}
	s.known = mark.Anchor.Target == w.id && mark.Anchor.After <= s.upTo
	if mark.Anchor.Target != "" && mark.Anchor.Cover != w.cover { // the filter or the mapping was edited
		s.cover = ">"
	}
	var after uint64
	if s.known {
		if after = mark.Anchor.After; w.searched.stream == w.id && w.searched.upTo <= s.upTo {
			after = max(after, w.searched.upTo)
		}
	} else {
		s.anchor = anchor{Source: mark.Anchor.Source}
	}
	if source := w.from; source.inherited() {
		seq, err := source.stream.SeqAt(ctx, source.info, source.info.Created)
		if err != nil {
			return err
		}
		s.inheritedTo = seq - 1
	}

	if err := s.findLastAtStart(ctx, after); err != nil {
		return err
	}
	if err := s.noticeLoss(ctx); err != nil {
		return err
	}
	if err := s.yieldToRival(); err != nil {
		return err
	}
	if err := s.fenceOff(ctx); err != nil {
		return err
	}
	v, err := s.decide(ctx)
	if err != nil {
		return err
	}
	if err := w.from.settle(ctx, v); err != nil {
		return err
	}
	w.anchor, w.recognising, w.from.lookForRival = w.from.bookmark().Anchor, true, w.lookForRival
	w.fence.checkedTo, w.fence.checkedAt = s.upTo, time.Now()
	w.searched.stream, w.searched.upTo, w.rivalAt = w.id, s.upTo, s.upTo
	return nil
}

// resumption is the state of one search for where the flow stands.
type resumption struct {
	*writer
	mark bookmark
	// known says that the bookmark's anchor is for this very stream, as it is now.
	known bool
	// anchor follows the newest copy that is known.
	anchor anchor
	cover  string
	// upTo is how far the target has been searched, and last what was found.
	upTo uint64
	last *found
	// predecessor says that the flow's names have copied from an earlier life of the source.
	predecessor bool
	// inheritedTo is the last source sequence from before the source was made; see [reader.inherited].
	inheritedTo uint64
}

// findLast looks for a copy above after.
func (s *resumption) findLast(ctx context.Context, after uint64) error {
	if s.upTo <= after && s.env.Flow.NoTargetCreate { // learn now whether the account may read
		if _, err := s.stream.Last(ctx, s.cover); err != nil {
			return fmt.Errorf("%w: %w", errSearch, err)
		}
	}
	upTo, err := s.trailEnd(ctx, s.anchor, after, s.upTo)
	if err != nil {
		return fmt.Errorf("%w: %w", errSearch, err)
	}
	c, err := s.search(ctx, s.cover, after, upTo, firstWindow, s.likely, func(c *found) (bool, error) { return s.verify(ctx, c) })
	if err != nil {
		return fmt.Errorf("%w: %w", errSearch, err)
	}
	if c != nil {
		s.last = c
		s.anchor.After, s.anchor.Copied, s.anchor.Batch, s.anchor.Subject = c.seq, pointAt(c.Stamp), c.BatchID, c.subject
	}
	return nil
}

func (s *resumption) certain(c *found) bool {
	return c.StreamID != "" && (c.StreamID == s.from.id || c.StreamID == s.mark.Anchor.Source)
}

// likely passes over what cannot be this flow's copy. The same names may be on
// the old tool's copies, on those of the source's earlier life, and on another site's.
func (s *resumption) likely(c *found) bool {
	source := s.from.info
	switch {
	case s.certain(c):
		return true
	case c.Millis < source.Created.UnixMilli():
		s.predecessor = true
		return c.Seq <= s.inheritedTo || s.from.mirrorIsBehind(pointAt(c.Stamp))
	}
	return c.StreamID == ""
}

// verify checks a copy without a known mark against the source.
func (s *resumption) verify(ctx context.Context, c *found) (bool, error) {
	if s.certain(c) || s.from.mirrorIsBehind(pointAt(c.Stamp)) { // then locating it waits
		return true, nil
	}
	m, err := s.from.stream.Get(ctx, c.Seq)
	if m != nil || err != nil {
		return m != nil && m.Time.UnixMilli() == c.Millis, err
	}
	return c.Seq <= s.from.info.State.LastSeq, nil
}

// yieldToRival backs off, without disturbing it, from a process that has copied since the last attempt.
func (s *resumption) yieldToRival() error {
	a := s.anchor
	if s.searched.stream != s.id || a.After <= s.rivalAt || a.Copied.Seq == 0 || s.recalls(a.Batch) {
		return nil
	}
	s.rivalAt = a.After
	return rival(a.Copied.Seq)
}

// fenceOff ends the last copy's batch and looks again, until nothing more has arrived.
func (s *resumption) fenceOff(ctx context.Context) error {
	for ended := ""; s.fast && !s.env.DryRun && s.anchor.Batch != "" && s.anchor.Batch != ended; {
		ended = s.anchor.Batch
		if err := s.endBatch(ctx, ended, s.anchor.Subject); err != nil {
			return fmt.Errorf("holding at source sequence %d: %w", s.anchor.Copied.whole()+1, err)
		}
		if s.info.Config.Replicas > 1 {
			s.fence.inherited = ended
		}
		info, err := sameStream(ctx, s.stream, s.info)
		if err != nil {
			return err
		}
		after := s.upTo
		s.upTo = info.State.LastSeq
		if err := s.findLast(ctx, after); err != nil {
			return err
		}
	}
	return nil
}

// decide weighs what the target holds against the source's floor.
func (s *resumption) decide(ctx context.Context) (verdict, error) {
	v, err := s.lastCopy(ctx)
	if err != nil {
		return v, err
	}
	mark, log := s.mark, s.env.Logger
	lost := !s.known && mark.Anchor.Target != ""
	if mark.Guessed && s.last == nil {
		if err := s.rewindIfSampled(ctx); err != nil {
			return v, err
		}
	}

	switch {
	case mark.Guessed && s.last != nil:
		// This is no first start after all: the old tool ran beside the target, or the durable was deleted.
		v.back, v.first = true, min(mark.First, v.at.whole()+1)
		if strayed, err := s.queueHasStrays(ctx, v.at); strayed || err != nil {
			return s.startOver(v, 1), err
		}
	case mark.Guessed && s.predecessor:
		log.Warn("the source stream was recreated; copying it from its start")
		return s.startOver(v, 1), nil
	case lost && s.last != nil:
		log.Warn("the target stream was restored; going on from its last copy", "after", v.at.Seq)
		v.back = true
		s.opts.Observer.Rewound()
	case lost:
		log.Warn("the target stream was recreated; refilling it", "from", mark.First)
		s.opts.Observer.Rewound()
		return s.startOver(v, mark.First), nil
	case !s.known && s.last == nil && s.from.keepsDurable:
		// Without a durable, this may be a later start whose copies are all bare.
		v.anchor.After = s.upTo
	}

	if purged, err := s.needsRefill(ctx, s.info, v.anchor); !purged {
		return v, err
	}
	log.Warn("the target stream was purged; refilling it")
	s.refilledAt = s.info.State.FirstSeq
	s.opts.Observer.Rewound()
	return s.startOver(v, cmp.Or(v.first, mark.First)), nil
}

// rewindIfSampled is for what seems a first start. If sampling remembers
// messages that are now to be copied, it is none, and the target has lost them.
func (s *resumption) rewindIfSampled(ctx context.Context) error {
	through := s.opts.Observer.ReplayFrom()
	if through.IsZero() {
		return nil
	}
	unsampled, err := s.from.stream.SeqAt(ctx, s.from.info, through.Add(time.Nanosecond))
	if err == nil && unsampled > s.mark.Floor+1 {
		s.env.Logger.Warn("the target stream has none of the samples that were copied; refilling it")
		s.opts.Observer.Rewound()
	}
	return err
}

// lastCopy is the verdict of the newest copy that is known, in the source's present sequences.
func (s *resumption) lastCopy(ctx context.Context) (v verdict, err error) {
	life := s.anchor.Source
	if s.last != nil {
		life = cmp.Or(s.last.StreamID, s.from.id) // the old tool's copy has been checked against the source
	}
	if s.anchor.Copied.Seq > 0 {
		v.at, err = s.from.locate(ctx, s.anchor.Copied, life)
	}
	// A source that has lost the message may have kept a floor beyond it.
	v.anchor, v.exact, v.back = s.anchor, s.last != nil, v.at != s.anchor.Copied
	v.anchor.Target, v.anchor.Source, v.anchor.Cover, v.anchor.Copied = s.id, s.from.id, s.writer.cover, v.at
	v.anchor.Rule = s.rule()
	return v, err
}

// startOver disregards every copy so far.
func (s *resumption) startOver(v verdict, first uint64) verdict {
	v.at = point{Seq: min(max(first, s.from.info.State.FirstSeq)-1, s.from.info.State.LastSeq)}
	v.anchor.After, v.anchor.Copied = s.upTo, point{}
	v.back, v.first, v.exact = true, first, true
	return v
}

// queueHasStrays reports whether a work queue, whose durable is gone, holds a
// message from before at that was never copied, as it does if the filter was
// widened. Going on from at would ack that message, and so destroy it.
func (s *resumption) queueHasStrays(ctx context.Context, at point) (bool, error) {
	if s.from.how != byDurable || s.from.info.Config.Retention != js.WorkQueuePolicy {
		return false, nil
	}
	oldest, err := s.from.stream.Next(ctx, s.env.Flow.FilterSubject, 1)
	if oldest == nil || oldest.Position.Seq > at.Seq {
		return false, err
	}
	m, err := s.stream.Last(ctx, s.mapping.Apply(oldest.Subject))
	if c := s.ours(m); m == nil || c != nil && c.Seq < oldest.Position.Seq {
		return true, err
	}
	return false, nil
}
