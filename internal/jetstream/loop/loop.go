// Package loop keeps a bare copy from going round where flows form a loop.
//
// A copy's provenance headers keep it from going back to a stream that it has been in. A bare copy
// has none, so in a loop it is known by its content: it goes on only while the target holds
// fewer of that content than the source. A flow that is in no loop never judges by content.
package loop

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
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// forwardTimeout is how long the target's own flows get to pass on a key's last value.
const forwardTimeout = 3 * time.Second

// Detector is a gate for one attempt's messages.
type Detector struct {
	flow   *resume.Flow
	source connector.StreamReader
	// consumers lists the target's.
	consumers func(context.Context) ([]*js.ConsumerInfo, error)
	// replaces says that each of the target's messages takes the place of an earlier one.
	replaces bool
	// limit is the lower of the two ends' limits on a message's size, since a
	// copy that was bare on its way out may have room for headers on its way back.
	limit int

	// closed says that the target's messages reach the source.
	closed   atomic.Bool
	lookedAt time.Time
	// costly says that looking is too slow, or of too little use, to do for each bare copy.
	costly atomic.Bool
	relay  wake.Signal

	inSource, inTarget tally
	// wrote holds the digest of the last value that was let through to each subject.
	wrote map[string][sha256.Size]byte
}

// NewDetector starts nothing. buckets says that both ends are buckets of one kind.
func NewDetector(flow *resume.Flow, source connector.StreamReader, consumers func(context.Context) ([]*js.ConsumerInfo, error), buckets bool) *Detector {
	perSubject := flow.Target.Info.Config.MaxMsgsPerSubject
	return &Detector{
		flow: flow, source: source, consumers: consumers, replaces: perSubject == 1 || perSubject > 0 && buckets,
		limit: min(flow.Source.SizeLimit, flow.Target.SizeLimit), relay: wake.New(), wrote: map[string][sha256.Size]byte{},
	}
}

// SawReturn notes that a message with provenance headers has come back from the target.
func (d *Detector) SawReturn() { d.closed.Store(true) }

// Stops reports whether m may be a bare copy of one of the target's messages.
func (d *Detector) Stops(m *connector.Message) bool {
	return d.flow.Names.MayBeBare(m, d.limit) && (d.closed.Load() || d.isTimeToLook(m))
}

// isTimeToLook says yes for each copy that will be bare, since that goes alone anyway.
func (d *Detector) isTimeToLook(m *connector.Message) bool {
	return time.Since(d.lookedAt) > aloneFor || !d.costly.Load() && d.flow.Names.MayBeBare(m, d.flow.Target.SizeLimit)
}

// Clear skips m if it is one.
func (d *Detector) Clear(ctx context.Context, m *connector.Message) (skip bool, err error) {
	if d.isTimeToLook(m) {
		err = d.lookForLoop(ctx)
	}
	switch {
	case err != nil || !d.closed.Load():
		return false, err
	case d.replaces || d.flow.Target.Info.Config.AllowRollup && header.Get(m.RawHeader, js.MsgRollup) != "":
		return d.valueCameBack(ctx, m)
	}
	return d.targetHasAsMany(ctx, m)
}

// valueCameBack judges a message that replaces others, whose original may be gone from the target.
func (d *Detector) valueCameBack(ctx context.Context, m *connector.Message) (back bool, err error) {
	held, err := d.flow.Target.Last(ctx, m.Subject)
	switch {
	case err != nil:
		return false, err
	case held != nil && bytes.Equal(held.Data, m.Data):
		return true, nil
	case held != nil && d.flow.CopyOf(held) == nil && d.wrote[m.Subject] != sha256.Sum256(held.Data):
		if back, err = d.yieldsTo(ctx, m, held); back || err != nil {
			return back, err
		}
	}
	d.wrote[m.Subject] = sha256.Sum256(m.Data)
	return false, nil
}

// yieldsTo reports whether held, another writer's value on the target, stands
// against m. If it replaced m's original, it will replace m in the source too.
func (d *Detector) yieldsTo(ctx context.Context, m, held *connector.Message) (bool, error) {
	behind := func(c checkpoint.Checkpoint) bool { return c.Confirmed.Target != "" && c.Floor < held.Position.Seq }
	for deadline := time.Now().Add(forwardTimeout); ; {
		onward, running, err := d.Onward(ctx)
		if err != nil {
			return false, err
		}
		if !slices.ContainsFunc(onward, behind) {
			break
		}
		if !running { // m can be its copy only if it was there when that flow stopped
			return slices.ContainsFunc(onward, func(c checkpoint.Checkpoint) bool {
				return behind(c) && c.Confirmed.Target == d.flow.Source.ID && c.Confirmed.After >= m.Position.Seq
			}), nil
		}
		if time.Now().After(deadline) { // that flow may be waiting for this one, and both choose alike
			if held.Time.After(m.Time) {
				return true, nil
			}
			break
		}
		if err := backoff.Sleep(ctx, traceInterval); err != nil {
			return false, err
		}
	}
	subject := m.Key
	if kind, _ := subjects.Bucket(d.flow.Source.Name()); kind == subjects.KeyValue {
		subject = streamlog.BucketHead(d.flow.Source.Stream) + m.Key
	}
	newest, err := d.flow.Source.Last(ctx, subject)
	return newest != nil && newest.Position.Seq > m.Position.Seq, err
}

// targetHasAsMany compares how often each end holds m's content, the source up to m.
func (d *Detector) targetHasAsMany(ctx context.Context, m *connector.Message) (bool, error) {
	content := sha256.Sum256(m.Data)
	target, err := d.flow.Target.Current(ctx)
	if err != nil {
		return false, err
	}
	if err := d.extend(ctx, &d.inTarget, d.flow.Target, target.State.LastSeq); err != nil {
		return false, err
	}
	surplus := 0
	for _, held := range d.inTarget.found[content] {
		// A round trip may have put prefixes before the original's subject.
		if m.Subject == held || strings.HasSuffix(m.Subject, "."+held) {
			surplus++
		}
	}
	if surplus == 0 {
		return false, nil
	}
	if err := d.extend(ctx, &d.inSource, d.flow.Source.Stream, m.Position.Seq-1); err != nil {
		return false, fmt.Errorf("source: %w", err)
	}
	for _, earlier := range d.inSource.found[content] {
		if d.flow.Mapping.Apply(earlier) == m.Subject {
			surplus--
		}
	}
	return surplus > 0, nil
}

// nearLimit is more than any hop adds to a message.
const nearLimit = 1024

// tally lists a stream's messages that are close to a limit on size, by the
// digest of their bodies. Each is read once.
type tally struct {
	upTo  uint64
	found map[[sha256.Size]byte][]string
}

// extend brings a stream's tally up to a sequence.
func (d *Detector) extend(ctx context.Context, t *tally, stream connector.Stream, upTo uint64) error {
	if t.found == nil {
		t.found = map[[sha256.Size]byte][]string{}
	}
	rest := connector.Range{From: t.upTo + 1, HeadersOnly: true}
	err := stream.Scan(ctx, rest, upTo, func(m *connector.Message) (err error) {
		t.upTo = m.Position.Seq
		if provenance.Spare(len(m.RawHeader), provenance.BodySize(m), d.limit) > nearLimit {
			return nil
		}
		if len(m.Data) == 0 {
			m, err = stream.Get(ctx, m.Position.Seq)
			if m == nil {
				return err
			}
		}
		content := sha256.Sum256(m.Data)
		t.found[content] = append(t.found[content], m.Subject)
		return nil
	})
	if err != nil {
		return fmt.Errorf("looking for a message's original in stream %s: %w", stream.Name(), err)
	}
	t.upTo = max(t.upTo, upTo)
	return nil
}
