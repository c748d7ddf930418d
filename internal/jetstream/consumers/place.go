package consumers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Placer places consumers on one stream.
type Placer struct {
	Stream jsapi.Stream
	Info   *js.StreamInfo
	// MayWrite, unless it is nil, is asked just before each change. Its error stops the change.
	MayWrite func(context.Context) error
	// NoReading rules out moving a consumer by reading and acknowledging.
	NoReading bool
	// Until, unless it is zero, is when reading stops with [ErrUnfinished].
	Until time.Time
}

func (p *Placer) mayWrite(ctx context.Context) error {
	if p.MayWrite == nil {
		return nil
	}
	return p.MayWrite(ctx)
}

// Plan finds how a consumer reaches a goal. existing is nil if there is none. It changes nothing.
func (p *Placer) Plan(ctx context.Context, goal Goal, existing *jsapi.WholeConsumer) (_ Move, err error) {
	goal.Done = max(goal.Done, max(p.Info.State.FirstSeq, 1)-1)
	f := facts{stream: p.Info, noReading: p.NoReading, goal: goal, existing: existing}
	cfg := goal.Settings.Config()
	if f.fresh, err = p.freshPosition(ctx, &cfg, goal.Done); err != nil {
		return Move{}, err
	}
	if existing != nil {
		if f.current, err = p.position(ctx, &cfg, durable.AckedThrough(&existing.ConsumerInfo), goal.Done); err != nil {
			return Move{}, err
		}
		f.current.unread = min(f.current.unread, existing.NumPending+uint64(existing.NumAckPending))
		// There is no telling which of the messages above its ack floor it has acknowledged.
		givenTooMuch := existing.NumAckPending > 0 && existing.Delivered.Stream > max(goal.Done, goal.Delivered)
		f.current.ahead = f.current.ahead || givenTooMuch
	}
	return decide(f)
}

// position compares a consumer that is done up to one sequence with its goal.
func (p *Placer) position(ctx context.Context, cfg *js.ConsumerConfig, done, goal uint64) (at position, err error) {
	at.done = done
	switch {
	case done > goal:
		at.ahead = done > p.Info.State.LastSeq // messages that are yet to come
		if !at.ahead {
			at.ahead, err = p.SelectsAny(ctx, cfg, goal, done)
		}
	case done < goal:
		at.unread = min(goal-done, p.Info.State.Msgs)
		at.behind = resets(p.Info, cfg) // a reset costs no more than a look
		if !at.behind {
			at.behind, err = p.SelectsAny(ctx, cfg, done, goal)
		}
	}
	return at, err
}

// freshPosition is where the server would start a new consumer.
func (p *Placer) freshPosition(ctx context.Context, cfg *js.ConsumerConfig, goal uint64) (position, error) {
	state := &p.Info.State
	start := max(state.FirstSeq, 1)
	switch cfg.DeliverPolicy {
	case js.DeliverByStartSequencePolicy:
		start = max(start, cfg.OptStartSeq)
	case js.DeliverByStartTimePolicy:
		seq, err := p.Stream.SeqAt(ctx, p.Info, *cfg.OptStartTime)
		if err != nil {
			return position{}, err
		}
		start = seq
	case js.DeliverLastPolicy:
		for _, filter := range filtersOf(cfg) {
			m, err := p.Stream.Last(ctx, filter)
			if err != nil {
				return position{}, err
			}
			if m != nil {
				start = max(start, m.Position.Seq)
			}
		}
	case js.DeliverNewPolicy:
		ahead, err := p.SelectsAny(ctx, cfg, goal, anyLater)
		return position{done: state.LastSeq, ahead: ahead}, err
	case js.DeliverLastPerSubjectPolicy:
		if p.Info.Config.MaxMsgsPerSubject == 1 { // then it leaves nothing out
			break
		}
		at, err := p.position(ctx, cfg, start-1, goal)
		if err != nil {
			return at, err
		}
		at.unread = min(at.unread, state.NumSubjects)
		at.ahead, err = p.SelectsAny(ctx, cfg, goal, anyLater)
		return at, err
	}
	return p.position(ctx, cfg, start-1, goal)
}

// anyLater is a sequence that no stream reaches.
const anyLater = ^uint64(0)

func filtersOf(cfg *js.ConsumerConfig) []string { return jsapi.Filters(&js.ConsumerInfo{Config: *cfg}) }

// SelectsAny reports whether the stream has a message for a consumer after one sequence and up to another.
func (p *Placer) SelectsAny(ctx context.Context, cfg *js.ConsumerConfig, after, through uint64) (bool, error) {
	for _, filter := range filtersOf(cfg) {
		m, err := p.Stream.Next(ctx, filter, after+1)
		if err != nil || m != nil && m.Position.Seq <= through {
			return err == nil, err
		}
	}
	return false, nil
}

// Apply carries a move out, and gives what the consumer's owner should know.
func (p *Placer) Apply(ctx context.Context, m Move) (warnings []string, err error) {
	c, err := p.configure(ctx, m)
	if err != nil {
		return nil, err
	}
	err = p.advance(ctx, m, c)
	cannotBeMoved := errors.Is(err, errOvertaken) || errors.Is(err, natsconn.ErrDenied)
	if cannotBeMoved && p.Info.Config.Retention != js.InterestPolicy {
		return p.putBack(ctx, m, c, err)
	}
	if m.Warning != "" {
		warnings = append(warnings, m.Warning)
	}
	if refused := SettingsOf(c).Differences(m.settings); len(refused) > 0 {
		warnings = append(warnings, "the target gave it other values for "+strings.Join(refused, ", "))
	}
	return warnings, err
}

// configure makes or edits the consumer.
func (p *Placer) configure(ctx context.Context, m Move) (*jsapi.WholeConsumer, error) {
	if !m.anew && len(m.Edits()) == 0 {
		return m.existing, nil
	}
	if err := p.mayWrite(ctx); err != nil {
		return nil, err
	}
	name := m.settings.Config().Durable
	switch {
	case m.existing == nil:
		return p.Stream.CreateWholeConsumer(ctx, name, m.settings)
	case m.anew:
		return p.remake(ctx, m.existing, m.settings)
	}
	if err := p.Stream.UpdateWholeConsumer(ctx, name, m.settings); err != nil {
		return nil, err
	}
	return p.existing(ctx, name)
}

// remake replaces a consumer. It does not stop half way, since an application would make a missing one at the wrong place.
func (p *Placer) remake(ctx context.Context, old *jsapi.WholeConsumer, settings Settings) (*jsapi.WholeConsumer, error) {
	ctx = context.WithoutCancel(ctx)
	if err := p.Stream.DeleteConsumer(ctx, old.Name); err != nil {
		return nil, err
	}
	c, err := p.Stream.CreateWholeConsumer(ctx, old.Name, settings)
	if err == nil {
		return c, nil
	}
	before := SettingsOf(old)
	if p.Info.Config.Retention != js.WorkQueuePolicy {
		before = before.startingAt(durable.AckedThrough(&old.ConsumerInfo) + 1)
	}
	_, undoErr := p.Stream.CreateWholeConsumer(ctx, old.Name, before)
	return nil, errors.Join(err, undoErr)
}

// errOvertaken means that a consumer has got past its goal, because the stream changed after the plan was made.
var errOvertaken = errors.New("the stream changed while it was being placed")

func (p *Placer) advance(ctx context.Context, m Move, c *jsapi.WholeConsumer) error {
	if m.way == byReset {
		return p.reset(ctx, c.Name, m.resetTo)
	}
	if m.anew && startsAtEnd(&c.Config) {
		through := c.Delivered.Stream
		if c.Config.DeliverPolicy == js.DeliverLastPerSubjectPolicy && p.Info.Config.MaxMsgsPerSubject != 1 {
			through = anyLater
		}
		misses, err := p.SelectsAny(ctx, &c.Config, m.goal.Done, through)
		if err != nil {
			return err
		}
		if misses {
			return errOvertaken
		}
	}
	if m.way == byReading {
		return p.read(ctx, &c.ConsumerInfo, m.goal.Done, nil)
	}
	return nil
}

// resetPatience is how long the first reset is waited for.
const resetPatience = 2 * time.Second

// reset asks twice if it must. A cluster drops the request if it comes before the
// subscription of a new consumer's leader has reached the other servers.
func (p *Placer) reset(ctx context.Context, name string, seq uint64) error {
	ask := func(ctx context.Context) error {
		if err := p.mayWrite(ctx); err != nil {
			return err
		}
		_, err := p.Stream.ResetConsumer(ctx, name, seq)
		return err
	}
	first, cancel := context.WithTimeout(ctx, resetPatience)
	defer cancel()
	if err := ask(first); err == nil || first.Err() == nil || ctx.Err() != nil {
		return err
	}
	return ask(ctx)
}

// startsAtEnd reports whether a message that arrives just before a consumer is made changes where it starts.
func startsAtEnd(cfg *js.ConsumerConfig) bool {
	return cfg.DeliverPolicy != js.DeliverAllPolicy && cfg.DeliverPolicy != js.DeliverByStartSequencePolicy
}

// putBack makes a consumer again where it can miss nothing.
func (p *Placer) putBack(ctx context.Context, m Move, c *jsapi.WholeConsumer, why error) (warnings []string, err error) {
	if err := p.mayWrite(ctx); err != nil {
		return nil, err
	}
	if p.Info.Config.Retention == js.WorkQueuePolicy {
		_, err = p.remake(ctx, c, m.goal.Settings)
		return nil, errors.Join(fmt.Errorf("it is back at the oldest job: %w", why), err)
	}
	_, err = p.remake(ctx, c, m.goal.Settings.startingAt(m.goal.Done+1))
	return []string{startSequenceWarning(why.Error())}, err
}
