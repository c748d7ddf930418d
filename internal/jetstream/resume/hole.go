package resume

import (
	"context"
	"slices"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
)

// An unreplicated stream checks twice for room. If another writer takes the room in between, it refuses
// the message but leaves its batch open, and stores later ones that fit. The writer may not live to
// hear that. So each copy names the one before it, and the copies that were never confirmed are checked.

// link is a copy, and the point that the copy before it must have reached.
type link struct {
	targetSeq, round uint64
	point, previous  checkpoint.Point
}

// findHole looks for a message that the newest copy's batch left out.
func (g *gathering) findHole(ctx context.Context) error {
	newest, confirmed := g.Newest, g.Checkpoint.Confirmed
	if newest == nil || Replicated(g.target) || newest.SourceID != g.flow.Source.ID {
		return nil
	}
	if g.Known && newest.BatchID == confirmed.Broken && newest.Point().Compare(confirmed.Copied) > 0 {
		g.Hole = &confirmed.Copied
		return nil
	}
	var start link
	var floor uint64
	if g.Known {
		start, floor = link{targetSeq: confirmed.After, round: confirmed.Round, point: confirmed.Copied}, g.Checkpoint.Floor
	}
	if newest.Previous <= floor || g.flow.KeepsIDs && !g.Known {
		return nil
	}

	links, err := g.readLinks(ctx, start, floor)
	if err != nil {
		return err
	}
	for i := 1; i < len(links); i++ {
		before, after := links[i-1], links[i]
		if before.round != after.round { // the flow went back between the two, and the first copy of a round names none before it
			before.point = start.point
		}
		if after.previous.Seq <= floor || before.point.Compare(after.previous) >= 0 {
			continue
		}
		// A copy that was removed leaves its sequence empty.
		noneRemoved, err := g.holdsEach(ctx, before.targetSeq+1, after.targetSeq-1, anyMessage)
		if noneRemoved {
			g.Hole = &before.point
		}
		if noneRemoved || err != nil {
			return err
		}
	}
	return nil
}

// readLinks gives, oldest first, the copies of the newest batch that are above floor, and the one before them.
func (g *gathering) readLinks(ctx context.Context, start link, floor uint64) ([]link, error) {
	newest := g.Newest
	// No more than this was in flight behind a refused message, even with as many of other writers between.
	low := max(start.targetSeq, newest.TargetSeq-min(newest.TargetSeq, 2*ingest.MaxInFlight)) + 1
	var links, stretch []link
	reachedStart := false
	visit := func(m *connector.Message) error {
		c := g.flow.CopyOf(m)
		if c == nil {
			return nil
		}
		l := link{targetSeq: c.TargetSeq, round: c.Round, point: c.Point(), previous: checkpoint.Point{Seq: c.Previous}}
		if c.Part > 1 && c.Previous > 0 {
			l.previous.Part = c.Part - 1
		}
		if c.BatchID != newest.BatchID || c.Seq <= floor {
			stretch, reachedStart = stretch[:0], true
		}
		stretch = append(stretch, l)
		return nil
	}
	enough := func() (bool, error) {
		links, stretch = slices.Concat(stretch, links), nil
		return reachedStart, nil
	}
	err := streamlog.Backwards{Filter: g.cover, Low: low, High: newest.TargetSeq, Stretch: streamlog.ShortStretch, Visit: visit, Enough: enough}.Run(ctx, g.flow.Target.Scan)
	if !reachedStart && low == start.targetSeq+1 {
		links = slices.Insert(links, 0, start)
	}
	return links, err
}
