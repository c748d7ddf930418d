package migrate

import (
	"context"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/queue"
)

// noteRepeats is for a queue's consumer that has to go on at from, although its place is TargetSeq.
func (s *Step) noteRepeats(ctx context.Context, from uint64) error {
	p := s.pairs[0]
	last := max(s.TargetSeq, 1) - 1
	if p.restoredTo == 0 { // a backup cannot be recognised once the source has none of its messages left
		last = max(last, s.SourceSeq-1)
	}
	certain, possible := 0, 0
	err := p.target.scan(ctx, connector.Range{From: from, HeadersOnly: true}, min(last, p.target.info.State.LastSeq), func(m *connector.Message) error {
		switch {
		case len(s.Filters) > 0 && !plan.Listens(s.Filters, m.Subject):
		case m.Position.Seq < s.TargetSeq:
			certain++
		case p.names.CopyOf(m) != nil || m.Time.After(p.source.info.State.LastTime): // a backup's messages come before these
			return errStop
		default:
			possible++
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	if certain > 0 {
		s.note("%d messages will be repeated: the target still holds them before its place, %d", certain, s.TargetSeq)
	}
	if possible > 0 {
		s.note("%d messages will be repeated if the target has them from a backup of the source", possible)
	}
	return nil
}

// schedulesLeft describes the schedules in a source's queue, which no flow copies. It gives "" if there are none.
func schedulesLeft(ctx context.Context, source *end) (string, error) {
	if cfg := &source.info.Config; !cfg.AllowMsgSchedules || cfg.Retention == js.LimitsPolicy {
		return "", nil
	}
	count, first := 0, ""
	state := &source.info.State
	err := source.scan(ctx, connector.Range{From: state.FirstSeq, HeadersOnly: true}, state.LastSeq, func(m *connector.Message) error {
		if !queue.IsSchedule(source.info, m) {
			return nil
		}
		if count == 0 {
			first = m.Subject
		}
		count++
		return nil
	})
	if count == 0 || err != nil {
		return "", err
	}
	return fmt.Sprintf("%d schedules stay in the source's queue, the first on %s; publish them again at the target before the source is given up", count, first), nil
}

// noteSchedules tells of a source's schedules in each of its steps, or in the log if it has none.
func (j *Job) noteSchedules(ctx context.Context, p *pair, steps []*Step) error {
	left, err := schedulesLeft(ctx, &p.source)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	if left == "" {
		return nil
	}
	if len(steps) == 0 {
		j.env(&p.flow, false).Logger.Warn(left)
	}
	for _, s := range steps {
		s.note("%s", left)
	}
	return nil
}
