package replica

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// clockSlack is how far two clusters' clocks may have moved against each other before a time is a reason to look.
const clockSlack = 2 * time.Second

// lineage is the facts that show whether a source still has the history that its replica copied.
type lineage struct {
	// sameID says that the source has the creation time that the replica knows.
	sameID bool
	// inherited says that it holds messages from before that time, and idMayMove that its server can change that time.
	inherited, idMayMove    bool
	sourceLast, replicaLast uint64
	replicaIsEmpty          bool
	// sameAt and differsAt are sequences at which the two were compared, or 0.
	sameAt, differsAt uint64
	// lateAt, unless it is 0, is a sequence that the source gave a message after the replica had passed it.
	lateAt uint64
}

// verdict gives "" if the source is the replica's, or else what has happened to it.
func (l lineage) verdict() string {
	isProven := l.sameAt > 0 && l.lateAt == 0 && l.differsAt == 0 && (l.inherited || l.idMayMove)
	nothingAtStake := l.replicaIsEmpty && l.lateAt == 0 && l.idMayMove
	switch {
	case !l.sameID && !isProven && !nothingAtStake:
		return "was recreated, or is another stream"
	case l.sourceLast < l.replicaLast:
		return fmt.Sprintf("was rolled back: it ends at sequence %d, and the replica at %d", l.sourceLast, l.replicaLast)
	case l.differsAt > 0:
		return fmt.Sprintf("was rolled back: its message %d is not the replica's", l.differsAt)
	}
	return ""
}

// CheckLineage fails with a [*LostError] unless the source has the history that the replica copied.
// The source must have been described after the replica.
func CheckLineage(ctx context.Context, source, replica connector.Stream, state State) error {
	facts, err := gatherLineage(ctx, source, replica, state)
	if err != nil {
		return err
	}
	if what := facts.verdict(); what != "" {
		return &LostError{source.Name(), what}
	}
	return nil
}

// LostError says that a replica's source no longer has the history that was copied. It is a [connector.ErrFatal].
type LostError struct {
	Stream string
	// What completes "the source".
	What string
}

func (e *LostError) Error() string {
	return fmt.Sprintf("%v: the source of replica %s %s. The replica is left as it is: promote it with sr cutover --force, or fill it again with sr demote",
		connector.ErrFatal, e.Stream, e.What)
}

func (e *LostError) Unwrap() error { return connector.ErrFatal }

func gatherLineage(ctx context.Context, source, replica connector.Stream, state State) (lineage, error) {
	from, to := &source.Info.State, &replica.Info.State
	l := lineage{
		sameID: source.ID == state.Source, inherited: provenance.Inherited(source), idMayMove: provenance.CreationTimeMayMove(source),
		sourceLast: from.LastSeq, replicaLast: to.LastSeq, replicaIsEmpty: to.Msgs == 0,
	}
	if from.Msgs == 0 || from.FirstSeq > to.LastSeq {
		return l, nil
	}

	// The newest message that both hold is the likeliest to differ. Failing that, the source's oldest has to do.
	newest, err := replica.Last(ctx, "")
	if err == nil && newest != nil {
		err = l.compare(ctx, newest, source)
	}
	if err == nil && l.sameAt == 0 && l.differsAt == 0 {
		err = l.compareAt(ctx, from.FirstSeq, source, replica)
	}
	if err != nil || to.LastTime.IsZero() {
		return l, err
	}

	passedBy := to.LastTime.Add(source.Info.TimeStamp.Sub(replica.Info.TimeStamp) + clockSlack)
	late, err := source.SeqAt(ctx, source.Info, passedBy)
	if err != nil || late > to.LastSeq {
		return l, err
	}
	return l, l.judgeLate(ctx, late, source, replica)
}

// judgeLate looks at a message that seems younger than its own copy. Only a clock is at fault if the replica has it.
func (l *lineage) judgeLate(ctx context.Context, seq uint64, source, replica connector.Stream) error {
	original, err := source.Get(ctx, seq)
	if original == nil {
		return err
	}
	held, err := replica.Get(ctx, seq)
	switch {
	case err != nil:
		return err
	case held == nil || !Same(original, held):
		l.lateAt, l.differsAt = seq, seq
	case !original.Time.Equal(held.Time):
		l.lateAt = seq
	}
	return nil
}

func (l *lineage) compareAt(ctx context.Context, seq uint64, source, replica connector.Stream) error {
	held, err := replica.Get(ctx, seq)
	if held == nil {
		return err
	}
	return l.compare(ctx, held, source)
}

func (l *lineage) compare(ctx context.Context, held *connector.Message, source connector.Stream) error {
	original, err := source.Get(ctx, held.Position.Seq)
	switch {
	case original == nil:
	case Same(original, held):
		l.sameAt = held.Position.Seq
	default:
		l.differsAt = held.Position.Seq
	}
	return err
}

// Same reports whether a replica's message is the same as its source's.
func Same(a, b *connector.Message) bool {
	return a.Subject == b.Subject && bytes.Equal(a.Data, b.Data) && slices.EqualFunc(keptLines(a), keptLines(b), bytes.Equal)
}

func keptLines(m *connector.Message) (kept [][]byte) {
	rules := provenance.HeaderRules{Verbatim: true}
	for line := range header.Lines(m.RawHeader) {
		if name, _, _ := header.Split(line); rules.Rename(string(name), "") != "" {
			kept = append(kept, line)
		}
	}
	return kept
}
