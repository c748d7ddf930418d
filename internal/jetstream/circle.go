package jetstream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// A copy's mark keeps it from going back to a stream that it has been in. A
// bare copy has none, so where flows form a circle it is known by its content:
// it goes on only while the target holds fewer of that content than the source.
// A flow that is in no circle never judges by content.

// forwardPatience is how long the target's own flows get to pass on a key's last value.
const forwardPatience = 3 * time.Second

// circle is what a writer knows of being in one.
type circle struct {
	// closed says that the target's messages reach the source. Loops sets it too.
	closed   atomic.Bool
	lookedAt time.Time
	// costly says that looking is too slow, or of too little use, to do for each bare copy.
	costly atomic.Bool
	// relay wakes [writer.relayReach].
	relay wake.Signal
	// limit is the lower of the two ends' limits on a message's size, since a
	// copy that was bare on its way out may have room for a mark on its way back.
	limit          int
	source, target tally
	// wrote holds the digest of the last value that was let through to each subject.
	wrote map[string][sha256.Size]byte
}

func (w *writer) Loops(m *connector.Message) bool {
	if len(m.Header) == 0 {
		return false
	}
	if provenance.HasBeenIn(m.Header, w.id) {
		w.circle.closed.Store(true)
		w.tidier.returned(m)
		return true
	}
	return provenance.HasBeenIn(m.Header, w.origin.Identity)
}

// mayHaveComeBack reports whether m must wait, until all before it are stored, for [writer.cameBack].
func (w *writer) mayHaveComeBack(m *connector.Message) bool {
	c := &w.circle
	if !w.marks() || w.opts.Remapped {
		return false
	}
	if c.limit == 0 {
		c.wrote = map[string][sha256.Size]byte{}
		c.limit = min(w.stream.SizeLimit(w.info), w.from.stream.SizeLimit(w.from.info))
	}
	return w.flow.MayBeBare(m, c.limit) && (c.closed.Load() || time.Since(c.lookedAt) > aloneFor)
}

// cameBack passes over the oldest pending message if it is a bare copy of one of the target's.
func (w *writer) cameBack(ctx context.Context, bare bool) (back bool, err error) {
	m := w.pending[0]
	if bare && !w.circle.costly.Load() { // it goes alone anyway
		w.circle.lookedAt = time.Time{}
	}
	if !w.mayHaveComeBack(m) {
		return false, nil
	}
	if err := w.lookForCircle(ctx); err != nil || !w.circle.closed.Load() {
		return false, err
	}
	if cfg := &w.info.Config; cfg.MaxMsgsPerSubject > 0 && sameKindOfBucket(&w.env.Flow) || cfg.MaxMsgsPerSubject == 1 ||
		cfg.AllowRollup && m.Header.Get(js.MsgRollup) != "" {
		back, err = w.valueCameBack(ctx, m)
	} else {
		back, err = w.targetHasAsMany(ctx, m)
	}
	if !back || err != nil {
		return false, err
	}
	w.results.Skipped(m)
	w.drop(1)
	return true, nil
}

// valueCameBack judges a message that replaces others, whose original may be gone from the target.
func (w *writer) valueCameBack(ctx context.Context, m *connector.Message) (back bool, err error) {
	held, err := w.stream.Last(ctx, m.Subject)
	switch c := &w.circle; {
	case err != nil:
		return false, err
	case held != nil && bytes.Equal(held.Data, m.Data):
		return true, nil
	case held != nil && w.ours(held) == nil && c.wrote[m.Subject] != sha256.Sum256(held.Data):
		if back, err = w.yieldsTo(ctx, m, held); back || err != nil {
			return back, err
		}
	}
	w.circle.wrote[m.Subject] = sha256.Sum256(m.Data)
	return false, nil
}

// yieldsTo reports whether held, another writer's value on the target, stands
// against m. If it replaced m's original, it will replace m in the source too.
func (w *writer) yieldsTo(ctx context.Context, m, held *connector.Message) (bool, error) {
	behind := func(b bookmark) bool { return b.Anchor.Target != "" && b.Floor < held.Position.Seq }
	for deadline := time.Now().Add(forwardPatience); ; {
		onward, running, err := w.onwardFlows(ctx)
		if err != nil {
			return false, err
		}
		if !slices.ContainsFunc(onward, behind) {
			break
		}
		if !running { // m can be its copy only if it was there when that flow stopped
			return slices.ContainsFunc(onward, func(b bookmark) bool {
				return behind(b) && b.Anchor.Target == w.origin.Identity && b.Anchor.After >= m.Position.Seq
			}), nil
		}
		if time.Now().After(deadline) { // that flow may be waiting for this one, and both choose alike
			if held.Time.After(m.Time) {
				return true, nil
			}
			break
		}
		if err := backoff.Sleep(ctx, saveInterval/2); err != nil {
			return false, err
		}
	}
	subject := m.Key
	if kind, bucket := subjects.Bucket(w.from.stream.Name); kind == kvKind {
		subject = kind + "." + bucket + "." + m.Key
	}
	newest, err := w.from.stream.Last(ctx, subject)
	return newest != nil && newest.Position.Seq > m.Position.Seq, err
}

// targetHasAsMany compares how often each end holds m's content, the source up to m.
func (w *writer) targetHasAsMany(ctx context.Context, m *connector.Message) (bool, error) {
	c, content := &w.circle, sha256.Sum256(m.Data)
	target, err := sameStream(ctx, w.stream, w.info)
	if err != nil {
		return false, err
	}
	if err := c.target.extend(ctx, w.stream, target, target.State.LastSeq, c.limit); err != nil {
		return false, err
	}
	surplus := 0
	for _, held := range c.target.found[content] {
		// A round trip may have put prefixes before the original's subject.
		if m.Subject == held || strings.HasSuffix(m.Subject, "."+held) {
			surplus++
		}
	}
	if surplus == 0 {
		return false, nil
	}
	if err := c.source.extend(ctx, w.from.stream, w.from.info, m.Position.Seq-1, c.limit); err != nil {
		return false, fmt.Errorf("source: %w", err)
	}
	for _, earlier := range c.source.found[content] {
		if w.mapping.Apply(earlier) == m.Subject {
			surplus--
		}
	}
	return surplus > 0, nil
}

// tally lists a stream's messages that are close to a limit on size, by the
// digest of their bodies. Each is read once.
type tally struct {
	upTo  uint64
	found map[[sha256.Size]byte][]string
}

func (t *tally) extend(ctx context.Context, stream jsapi.Stream, info *js.StreamInfo, upTo uint64, limit int) error {
	if t.found == nil {
		t.found = map[[sha256.Size]byte][]string{}
	}
	rest := streamread.Range{From: t.upTo + 1, HeadersOnly: true}
	err := streamread.Scan(ctx, stream, info.Config.Retention, rest, upTo, func(m *connector.Message) (err error) {
		t.upTo = m.Position.Seq
		if streamread.Size(m)+headerRoom < limit {
			return nil
		}
		if len(m.Data) == 0 {
			if m, err = stream.Get(ctx, m.Position.Seq); m == nil {
				return err
			}
		}
		content := sha256.Sum256(m.Data)
		t.found[content] = append(t.found[content], m.Subject)
		return nil
	})
	if err != nil {
		return fmt.Errorf("looking for a message's original in stream %s: %w", stream.Name, err)
	}
	t.upTo = max(t.upTo, upTo)
	return nil
}
