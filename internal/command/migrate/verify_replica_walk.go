package migrate

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
)

// decoderSize is about what reading a snapshot takes besides its window.
const decoderSize = 3 << 20

// compare judges the messages from sequence first on. Each step holds only the memory that it needs,
// so that other replicas can be read during this one's round trips.
func (v *replicaVerifier) compare(ctx context.Context, first uint64) error {
	forReading := v.shareMemory(first)
	if err := holding(ctx, v.job.comparing, forReading, func() error { return v.walk(ctx, first) }); err != nil {
		return err
	}
	forSamples := min(v.source.witness.sampleBytes+v.target.witness.sampleBytes, forReading)
	if err := holding(ctx, v.job.comparing, forSamples, func() error { return v.confirm(ctx, first) }); err != nil {
		return err
	}
	if v.source.alone.count()+v.target.alone.count() == 0 {
		return nil
	}
	return holding(ctx, v.job.comparing, forReading, func() error { return v.judgeUnpaired(ctx) })
}

func (v *replicaVerifier) confirm(ctx context.Context, first uint64) error {
	sides := [2]*side{&v.source, &v.target}
	return each(len(sides), len(sides), func(i int) error { return sides[i].confirm(ctx, first, v.Through) })
}

// shareMemory sets how far each side reads ahead, and gives what both may take together.
func (v *replicaVerifier) shareMemory(first uint64) (total int64) {
	const perMessage, least = 512, 256 << 10
	for _, s := range []*side{&v.source, &v.target} {
		state := &s.info.State
		all := s.atMost(first, v.Through) * (state.Bytes/max(state.Msgs, 1) + perMessage)
		if s.snapshotPays(first, v.Through) {
			all = state.Bytes
			total += decoderSize
		}
		s.ahead = int(min(all+least, uint64(s.linkHolds()), verifyAhead/2))
		total += int64(s.ahead)
	}
	return total
}

// walk reads both streams side by side. It judges the messages that both have, and notes the others.
func (v *replicaVerifier) walk(ctx context.Context, first uint64) error {
	expected := v.source.atMost(first, v.Through)
	counted := uint64(0)
	v.job.total.Add(expected)
	defer func() { v.job.done.Add(expected - counted) }()

	nextOriginal, stopSource := iter.Pull2(v.source.messages(ctx, first, v.Through))
	defer stopSource()
	nextCopy, stopTarget := iter.Pull2(v.target.messages(ctx, first, min(v.Through, v.target.info.State.LastSeq)))
	defer stopTarget()
	var failure error
	advance := func(s *side, next func() (*connector.Message, error, bool)) *connector.Message {
		m, err, _ := next()
		if m != nil {
			s.witness.see(m)
		} else if err != nil {
			failure = err
		}
		return m
	}

	original, copied := advance(&v.source, nextOriginal), advance(&v.target, nextCopy)
	for failure == nil && (original != nil || copied != nil) {
		switch {
		case copied == nil || original != nil && original.Position.Seq < copied.Position.Seq:
			v.source.alone.add(original.Position.Seq)
			original = advance(&v.source, nextOriginal)
		case original == nil || copied.Position.Seq < original.Position.Seq:
			if v.keepsDeleted && copied.Subject != replica.GapSubject {
				v.Unjudged[gone]++
			} else {
				v.target.alone.add(copied.Position.Seq)
			}
			copied = advance(&v.target, nextCopy)
		default:
			v.judge(original, copied, replicaDifference(original, copied))
			original, copied = advance(&v.source, nextOriginal), advance(&v.target, nextCopy)
		}
		if done := min(v.source.witness.read, expected); done-counted >= 1024 {
			v.job.done.Add(done - counted)
			counted = done
		}
	}
	return failure
}

// judgeUnpaired deals with the messages that only one side had. The two were read at different moments,
// and a replica follows a removal late, so such a message differs only if it is still there after the wait.
func (v *replicaVerifier) judgeUnpaired(ctx context.Context) error {
	lacked := v.source.alone.count()
	for began := time.Now(); ; {
		over := v.Differs() || time.Since(began) >= v.wait
		asked := time.Now()
		for _, s := range []*side{&v.source, &v.target} {
			if s.alone.count() > 0 {
				if err := s.recheck(ctx); err != nil {
					return err
				}
			}
		}
		if over || v.source.alone.count()+v.target.alone.count() == 0 {
			break
		}
		if err := backoff.Sleep(ctx, max(pollInterval, time.Since(asked))); err != nil {
			return err
		}
	}
	if left := lacked - v.source.alone.count(); left > 0 {
		v.Unjudged[removed] = left
	}
	if err := v.addAll(ctx, &v.source, Missing); err != nil {
		return err
	}
	return v.addAll(ctx, &v.target, Extra)
}

// addAll reports each message that only one side has.
func (v *replicaVerifier) addAll(ctx context.Context, s *side, kind Kind) error {
	for seq := range s.alone.all() {
		d := Difference{Kind: kind, SourceSeq: seq}
		if kind == Extra {
			d.TargetSeq, d.Detail = seq, "the source has no message there"
		}
		if len(v.Differences) < maxShown {
			m, err := s.Get(ctx, seq)
			if err != nil {
				return s.blame(err)
			} else if m == nil {
				continue
			}
			d.Subject = m.Subject
		}
		v.add(d)
	}
	return nil
}

// replicaDifference says how a replica's message is not its source's, or gives "".
func replicaDifference(original, copied *connector.Message) string {
	switch {
	case original.Subject != copied.Subject:
		return "the subject should be " + original.Subject
	case !bytes.Equal(original.Data, copied.Data):
		return "the body differs"
	case bytes.Equal(original.RawHeader, copied.RawHeader):
		return ""
	}
	isSpent := func(line string) bool { return hasAnyPrefix(line, "Nats-Expected-", "Nats-Batch-", sourcedName+":") }
	wantFirst, want := splitBlock(original.RawHeader)
	haveFirst, have := splitBlock(copied.RawHeader)
	if wantFirst != haveFirst || !slices.Equal(slices.DeleteFunc(want, isSpent), slices.DeleteFunc(have, isSpent)) {
		return "the headers differ"
	}
	return ""
}
