package jetstream

import (
	"context"
	"errors"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

// maxWitnesses is how many of the source's oldest messages are tried for one that the target must hold.
const maxWitnesses = 32

// refills reports whether a purged target is filled again. Any other stays purged.
func (w *writer) refills() bool {
	return w.marks() && w.info.Config.Retention == js.LimitsPolicy && (w.env.Flow.Ephemeral || sameKindOfBucket(&w.env.Flow))
}

// watchForPurge ends the attempt when the target has been purged, so that the next refills it.
func (w *writer) watchForPurge(ctx context.Context) error {
	for start := w.info.State.FirstSeq; ; {
		if err := backoff.Sleep(ctx, probeInterval); err != nil {
			return err
		}
		info, err := w.stream.Info(ctx)
		if err != nil || info.State.FirstSeq == start {
			continue // a target that is gone is for the writer to notice
		}
		purged, err := w.needsRefill(ctx, info, w.from.bookmark().Anchor)
		if purged {
			return errors.New("the target stream was purged")
		}
		if err == nil {
			start = info.State.FirstSeq
		}
	}
}

// needsRefill reports whether a target that is refilled has been purged of what it should hold up to a.
// It looks there for the oldest message that the source still has. A purge leaves no other sign: a bucket's
// first sequence moves with every overwrite, and one new copy makes a purged stream not empty.
func (w *writer) needsRefill(ctx context.Context, target *js.StreamInfo, a anchor) (bool, error) {
	if !w.refills() || a.Copied.Seq == 0 || target.State.FirstSeq <= 1 || discarding(target) || w.opts.Selective && target.State.Msgs > 0 {
		return false, nil
	}
	witness, err := w.oldestLasting(ctx, a.Copied.whole())
	if witness == nil {
		return false, err
	}
	seq := witness.Position.Seq
	if age := target.Config.MaxAge; age > 0 && time.Since(witness.Time) > age-min(age/2, time.Minute) {
		return false, nil
	}

	if gone, err := w.lacks(ctx, target, witness); !gone || err != nil {
		return false, err
	}
	// The source may have dropped it meanwhile, and the target rightly have followed.
	if still, err := w.from.stream.Get(ctx, seq); still == nil {
		return false, err
	}
	return true, nil
}

// lacks reports whether the target has lost its copy of a source message.
func (w *writer) lacks(ctx context.Context, target *js.StreamInfo, m *connector.Message) (bool, error) {
	switch {
	case target.State.Msgs == 0:
		return true, nil
	case target.State.FirstSeq == w.refilledAt:
		return false, nil // a refill has not brought it, and another would not
	}
	subject := w.mapping.Apply(m.Subject)
	replaces := target.Config.MaxMsgsPerSubject > 0 || target.Config.AllowRollup
	// Copies that came between a purge and its refill stand before the refill's.
	for seq, tries := uint64(1), 0; tries < maxWitnesses; tries++ {
		next, err := w.stream.Next(ctx, subject, seq)
		if next == nil {
			return err == nil, err
		}
		c := w.ours(next)
		if replaces || c == nil || c.Seq <= m.Position.Seq {
			return false, nil
		}
		seq = c.seq + 1
	}
	return true, nil
}

// oldestLasting is the source's oldest selected message, up to last, that nothing but a purge removes from the target.
func (w *writer) oldestLasting(ctx context.Context, last uint64) (*connector.Message, error) {
	from := w.from.bookmark().First
	for range maxWitnesses {
		m, err := w.from.stream.Next(ctx, w.env.Flow.FilterSubject, from)
		if m == nil || m.Position.Seq > last {
			return nil, err
		}
		if !deletesKey(m) && m.Header.Get("Nats-TTL") == "" && !w.Loops(m) {
			return m, nil
		}
		from = m.Position.Seq + 1
	}
	return nil, nil
}
