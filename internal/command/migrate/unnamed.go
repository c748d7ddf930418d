package migrate

import (
	"context"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// seeUnnamed accounts for a message of the target that does not bear the flow's
// names: a replay, a copy with no room for them, or another writer's.
func (v *verifier) seeUnnamed(ctx context.Context, m *connector.Message) error {
	if c := v.replays.CopyOf(m); c != nil && c.SourceID == v.sourceID {
		return v.seeReplay(ctx, m, c.Hop)
	}
	if v.whoseIs(m) == otherFlow {
		return v.seeOthers(ctx, m)
	}
	// A restored backup, or a mirror, has the source's own sequences.
	if aligned := v.allBare && v.sourceAt > 0 && v.sourceAt == v.targetAt; aligned && v.head != nil && v.difference(v.head, m, bare) != "" {
		if err := v.passOver(ctx, m.Position.Seq); err != nil {
			return err
		}
		if v.head != nil && v.head.Position.Seq == m.Position.Seq {
			v.place(m.Position.Seq, m)
			v.judge(v.head, m, v.difference(v.head, m, bare))
			return v.next(ctx)
		}
	}
	large := v.mayBeBare(m)
	if (large || v.allBare) && v.head != nil && v.difference(v.head, m, bare) == "" {
		v.Matched++
		v.place(v.head.Position.Seq, m)
		return v.next(ctx)
	}
	if large {
		c := bareContent(m.Subject, m)
		if seq, ok := take(v.owed, c); ok {
			v.arrivedLate(seq)
			v.Matched++
			v.Unjudged[misplaced]++
			return nil
		}
		remember(v.unclaimed, c, m.Position.Seq)
	}
	return v.seeOthers(ctx, m)
}

// whoseIs gives the reason why a message that is not the flow's is not judged.
func (v *verifier) whoseIs(m *connector.Message) Reason {
	hop, ok := provenance.LastHop(m.RawHeader, v.flow.Stream)
	if ok && hop.SourceID == v.sourceID || v.job.AnyNames && provenance.HasBeenIn(m.RawHeader, v.sourceID) {
		return otherFlow
	}
	return otherWriter
}

// arrivedLate notes a copy that stands out of its place.
func (v *verifier) arrivedLate(seq uint64) {
	v.held.add(seq)
	if v.missing.take(seq) {
		v.found(seq)
	}
}

func (v *verifier) seeReplay(ctx context.Context, m *connector.Message, hop provenance.Hop) error {
	switch {
	case v.replayedSeqs.has(hop.Seq):
		v.extra(m, hop, "its dead letter was replayed twice")
		return nil
	case v.held.has(hop.Seq):
		v.extra(m, hop, "repeated: it was replayed although the flow had copied it")
		return nil
	case hop.Seq > v.Through:
		return nil
	}
	v.replayedSeqs.add(hop.Seq)
	v.arrivedLate(hop.Seq)
	original, err := v.source.Get(ctx, hop.Seq)
	if original == nil {
		v.Unjudged[gone]++
		return err
	}
	v.Unjudged[replayed]++
	v.compare(original, m, hop, makingOf(hop))
	return nil
}

func remember(in map[content][]uint64, c content, seq uint64) {
	if len(in) < maxBare && len(in[c]) < maxBare {
		in[c] = append(in[c], seq)
	}
}

func take(from map[content][]uint64, c content) (seq uint64, ok bool) {
	seqs := from[c]
	if len(seqs) == 0 {
		return 0, false
	}
	from[c] = seqs[1:]
	if len(seqs) == 1 {
		delete(from, c)
	}
	return seqs[0], true
}
