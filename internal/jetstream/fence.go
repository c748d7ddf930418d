package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// No lease stops a frozen process, or bytes that are already on the link, so
// writers are fenced at the target. An open batch is ended by its successor.
// One that is not open yet cannot be, so its first message carries a guard: it
// is stored only if the stream is as its writer last saw it. Rivals begin with
// the same message, and one wins.
//
// Where others write that message's subject without pause, no such condition
// holds for long enough, and its stable id has to do instead. That stops a rival
// only if both use it, so the id goes with the condition whenever something has
// been written since the last copy.

const (
	// maxRefusals is how often a guard on the message's subject may fail before it is given up.
	maxRefusals = 3
	// crowdedFor is how long guards then stay given up.
	crowdedFor = 30 * time.Second
)

// fence is what a writer knows about the target's other writers.
type fence struct {
	// checkedTo is the sequence up to which the target holds no copy that this writer does not know of.
	checkedTo uint64
	checkedAt time.Time
	// contended says that others write to the stream, and crowded, until when
	// they are taken to write to our very subjects without pause.
	contended bool
	crowded   time.Time
	// inherited is a predecessor's batch that a new stream leader would revive.
	// Only storing a commit under its id ends it on every replica.
	inherited string
}

// passed notes a write at seq. If it was safe, no rival's copy can be before it.
func (f *fence) passed(seq uint64, safe bool) {
	if safe {
		f.checkedTo = max(f.checkedTo, seq)
	}
}

// guard is what keeps a rival from storing the same message.
type guard struct {
	// header, unless it is empty, expects seq to be the last sequence.
	header string
	seq    uint64
	// byID adds the message's stable id, and a look at who stored that.
	byID bool
}

// nextGuard is the guard for the oldest pending message, whose write has been refused so many times.
func (w *writer) nextGuard(ctx context.Context, refused int, bare bool) (guard, error) {
	f := &w.fence
	if !w.marks() {
		return guard{}, nil
	}
	f.contended = f.contended || refused > 0
	if refused > maxRefusals {
		f.crowded = time.Now().Add(crowdedFor)
	}
	crowded := time.Now().Before(f.crowded)
	if crowded && !w.fast { // there, every copy has its id
		if refused == 0 && time.Since(f.checkedAt) < time.Second {
			return guard{byID: true}, nil
		}
		return guard{byID: true}, w.lookForRival(ctx)
	}

	g := guard{header: nats.ExpectedLastSeqHdr, seq: f.checkedTo}
	// An empty stream looks like one that was recreated, and a bare copy may have no room for a guard.
	if crowded || f.contended || f.checkedTo == 0 || bare {
		var err error
		if g, err = w.guardSubject(ctx, bare); err != nil {
			return g, err
		}
	}
	if g.byID = g.seq > w.anchor.After || g.seq > 0 && w.anchor.Copied.Seq == 0; g.byID && crowded {
		g.header = ""
	}
	return g, nil
}

// guardSubject expects the last sequence of the oldest pending message's subject.
// That is literal: a replicated stream checks a wildcard without regard to writes in flight.
func (w *writer) guardSubject(ctx context.Context, bare bool) (guard, error) {
	f, g := &w.fence, guard{header: nats.ExpectedLastSubjSeqHdr}
	m, err := w.stream.Last(ctx, w.pending[0].Subject)
	if err != nil {
		return g, fmt.Errorf("reading stream %s: %w", w.stream.Name, err)
	} else if m != nil {
		g.seq = m.Position.Seq
	}
	if w.fast || bare || g.seq == 0 || g.seq > f.checkedTo {
		before := f.checkedTo
		if err := w.lookForRival(ctx); err != nil {
			return g, err
		}
		f.contended = f.checkedTo > before
	}
	if w.info.Config.SubjectTransform != nil { // the message is stored under another subject
		g = guard{header: nats.ExpectedLastSeqHdr, seq: f.checkedTo}
	}
	return g, nil
}

// addTo gives the encoder's copy the guard's condition, and reports whether it has one now.
func (g guard) addTo(e *encoder) bool {
	return g.header != "" && e.addHeader(g.header, strconv.FormatUint(g.seq, 10))
}

// lookForRival fails if another process has stored a copy since the last look.
func (w *writer) lookForRival(ctx context.Context) error {
	info, err := sameStream(ctx, w.stream, w.info)
	if err != nil {
		return err
	}
	if info.State.LastSeq < w.fence.checkedTo {
		return fmt.Errorf("stream %s has lost its newest messages", w.stream.Name)
	}
	upTo, err := w.trailEnd(ctx, w.anchor, w.fence.checkedTo, info.State.LastSeq)
	if err != nil {
		return err
	}
	if err := w.rivalBetween(ctx, w.fence.checkedTo, upTo); err != nil {
		return err
	}
	w.fence.checkedTo, w.fence.checkedAt = info.State.LastSeq, time.Now()
	return nil
}

// rivalBetween fails if another process has a copy above after and up to upTo.
func (w *writer) rivalBetween(ctx context.Context, after, upTo uint64) error {
	other, err := w.search(ctx, w.cover, after, upTo, maxWindow, func(c *found) bool {
		return c.StreamID == w.origin.Identity && !w.owns(c.BatchID)
	}, nil)
	if other != nil {
		return w.overtaken(other)
	}
	return err
}

// overtaken ends an attempt that has met a copy which it did not write, so that the next resumes after it.
func (w *writer) overtaken(by *found) error {
	if w.recalls(by.BatchID) {
		return fmt.Errorf("the copy of source sequence %d was stored late, after the attempt that sent it had ended", by.Seq)
	}
	return rival(by.Seq)
}

func rival(seq uint64) error {
	return fmt.Errorf("%w: it has stored source sequence %d; to run a flow on several nodes, set leader_election_name", connector.ErrRival, seq)
}

// endBatch ends a batch that may still be open, and waits until all that it took is stored.
func (w *writer) endBatch(ctx context.Context, id, subject string) error {
	if !w.listens(subject) {
		if subject = w.someSubject(); subject == "" {
			return nil
		}
	}
	b, err := openBatch(w.stream.Conn, id, 1, wake.New())
	if err != nil {
		return err
	}
	defer b.close()
	b.mu.Lock()
	b.subject, b.answers.gapIsFinal = subject, w.unreplicated()
	b.mu.Unlock()
	a, err := b.awaitEnd(ctx, true, w.patience)
	switch {
	case errors.Is(err, errSilent):
		return w.silent()
	case err != nil:
		return err
	case a.fault != nil && !jsapi.Is(a.fault, jsapi.BatchesDisabled) && !errors.Is(a.fault, errBusy): // that was asked again
		return a.fault
	}
	return nil
}

// someSubject is a literal subject that the target listens on, or "".
func (w *writer) someSubject() string {
	if len(w.info.Config.Subjects) == 0 {
		return ""
	}
	return subjectIn(w.info.Config.Subjects[0])
}

// subjectIn is a literal subject that pattern matches.
func subjectIn(pattern string) string {
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		if token == "*" || token == ">" {
			tokens[i] = "_"
		}
	}
	return strings.Join(tokens, ".")
}
