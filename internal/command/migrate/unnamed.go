package migrate

import (
	"cmp"
	"context"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// seeUnnamed accounts for a message of the target that does not bear the flow's
// names: a replay, a copy with no room for them, or another writer's.
func (v *verifier) seeUnnamed(ctx context.Context, m *connector.Message) error {
	if c := v.replays.CopyOf(m); c != nil && c.SourceID == v.sourceID {
		return v.seeReplay(ctx, m, c.Hop)
	}
	if hop, ok := provenance.LastHop(m.RawHeader, v.flow.Stream); ok && hop.SourceID == v.sourceID {
		return v.seeOtherFlows(ctx, m, hop)
	}
	if provenance.HasBeenIn(m.RawHeader, v.sourceID) && v.job.AnyNames {
		v.Unjudged[otherFlow]++
		return nil
	}
	// A restored backup, or a mirror, has the source's own sequences.
	if aligned := v.allBare && v.sourceAt > 0 && v.sourceAt == v.targetAt; aligned && v.head != nil && v.difference(v.head, m, bare) != "" {
		if err := v.passOver(ctx, m.Position.Seq); err != nil {
			return err
		}
		if v.head != nil && v.head.Position.Seq == m.Position.Seq {
			v.sourceAt, v.targetAt = m.Position.Seq, m.Position.Seq
			v.judge(v.head, m, v.difference(v.head, m, bare))
			return v.next(ctx)
		}
	}
	large := v.mayBeBare(m)
	if (large || v.allBare) && v.head != nil && v.difference(v.head, m, bare) == "" {
		v.Matched++
		v.sourceAt, v.targetAt = v.head.Position.Seq, m.Position.Seq
		return v.next(ctx)
	}
	if large {
		c := contentOf(m.Subject, m.Data)
		if seq, ok := take(v.owed, c); ok {
			v.found(seq)
			v.Matched++
			v.Unjudged[misplaced]++
			return nil
		}
		remember(v.unclaimed, c, m.Position.Seq)
	}
	v.Unjudged[otherWriter]++
	return nil
}

// seeOtherFlows notes a copy under other names that is just what this flow makes too,
// unless the configuration asks for both, or this flow may have passed over the original.
func (v *verifier) seeOtherFlows(ctx context.Context, m *connector.Message, hop provenance.Hop) error {
	v.Unjudged[otherFlow]++
	flow, cfg := &v.flow, v.job.Config
	intended := !v.job.AnyNames && hop.Site == cfg.Name && slices.ContainsFunc(cfg.Streams, func(f config.Flow) bool { return f.Name == hop.Flow })
	selective := v.unsure || flow.Samples() || flow.MaxAge > 0
	// Where copies replace one another, or are consumed, this one need not have a twin.
	target := &v.target.info.Config
	fleeting := target.MaxMsgsPerSubject > 0 || target.AllowRollup || target.Retention != js.LimitsPolicy
	if intended || selective || fleeting || hop.Seq < v.first || hop.Seq > v.Through || v.repeatLookups >= maxLookups {
		return nil
	}
	v.repeatLookups++
	original, err := v.source.Get(ctx, hop.Seq)
	if original != nil && subjects.Match(cmp.Or(flow.FilterSubject, ">"), original.Subject) && v.mapping.Apply(original.Subject) == m.Subject {
		v.repeats = append(v.repeats, Difference{
			Kind: Extra, SourceSeq: hop.Seq, TargetSeq: m.Position.Seq, Subject: m.Subject, Detail: "repeated: " + hop.Site + "/" + hop.Flow + " has copied it too",
		})
	}
	return err
}

func (v *verifier) seeReplay(ctx context.Context, m *connector.Message, hop provenance.Hop) error {
	if v.replayedSeqs[hop.Seq] {
		v.extra(m, hop, "its dead letter was replayed twice")
		return nil
	}
	v.replayedSeqs[hop.Seq] = true
	original, err := v.source.Get(ctx, hop.Seq)
	if original == nil || hop.Seq > v.Through {
		v.Unjudged[gone]++
		return err
	}
	if (v.head == nil || v.head.Position.Seq > hop.Seq) && v.Missing > 0 {
		v.found(hop.Seq)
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
	if from[c] = seqs[1:]; len(seqs) == 1 {
		delete(from, c)
	}
	return seqs[0], true
}
