package resume

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// WasPurged reports whether a target that is refilled has been purged since c.Unpurged.
//
// That takes two proofs. Everything that the target held then is gone. And, since overwrites
// and limits can do that too, it lacks a message which nothing but a purge removes.
func (f *Flow) WasPurged(ctx context.Context, target *js.StreamInfo, c checkpoint.Confirmation) (bool, error) {
	state := &target.State
	allIsGone := state.FirstSeq > max(min(cmp.Or(c.Unpurged, c.After), state.LastSeq), 1)
	if !f.Refills || c.Copied.Seq == 0 || !allIsGone || AtLimit(target) || f.Selective && state.Msgs > 0 {
		return false, nil
	}
	witness, err := f.oldestLasting(ctx, c.Copied.Whole())
	if witness == nil {
		return false, err
	}
	if age := target.Config.MaxAge; age > 0 && target.TimeStamp.Sub(witness.Time) > age-min(age/2, time.Minute) {
		return false, nil
	}
	oldest, err := f.Target.Next(ctx, f.Mapping.Apply(witness.Subject), 1)
	if err != nil {
		return false, err
	}
	if copied := f.CopyOf(oldest); oldest != nil && (Replaces(&target.Config) || copied == nil || copied.Seq <= witness.Position.Seq) {
		return false, nil
	}
	// The source may have dropped it meanwhile, and the target rightly have followed.
	still, err := f.Source.Get(ctx, witness.Position.Seq)
	return still != nil, err
}

// oldestLasting is the source's oldest selected message, up to last, whose subject the target does not give up by itself.
func (f *Flow) oldestLasting(ctx context.Context, last uint64) (*connector.Message, error) {
	const tries = 32
	filter, from := f.Filter, f.First
	if kind, bucket := subjects.Bucket(f.Source.Name()); kind == subjects.ObjectStore && filter == "" {
		filter = kind + "." + bucket + ".M.>" // deleting an object purges its chunks, and keeps its name
	}
	for range tries {
		m, err := f.Source.Next(ctx, filter, from)
		if m == nil || m.Position.Seq > last {
			return nil, err
		}
		loops, err := f.Loops(ctx, m)
		if err != nil {
			return nil, err
		}
		if !loops && !DeletesKey(m) && header.Get(m.RawHeader, nats.MsgTTLHdr) == "" {
			return m, nil
		}
		from = m.Position.Seq + 1
	}
	return nil, nil
}

// DeletesKey reports whether m is a bucket's record of a delete, a purge or an expiry.
func DeletesKey(m *connector.Message) bool {
	op := header.Get(m.RawHeader, "KV-Operation")
	return op == "DEL" || op == "PURGE" || header.Get(m.RawHeader, js.MarkerReasonHeader) != ""
}
