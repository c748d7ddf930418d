package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
)

// Fate is what a replay did with a letter.
type Fate string

// The fates of a letter.
const (
	Replayed   Fate = "replayed"
	Already    Fate = "already replayed"
	Superseded Fate = "superseded" // its key has a newer value
	Derived    Fate = "derived"    // a demotion saved it, and no application had published it there
	Refused    Fate = "refused"
	Unchecked  Fate = "unchecked" // it was not sent, since its key may have a newer value
	Raced      Fate = "raced"     // its key changed while it was sent, so it may have replaced the newer value
)

// Outcome is one letter's fate.
type Outcome struct {
	Name
	ID       string `json:"id"`
	Sequence uint64 `json:"sequence,omitempty"`
	Subject  string `json:"subject"`
	Fate     Fate   `json:"fate"`
	// Cause is why the target refused it again, or why it could not be checked.
	Cause string `json:"cause,omitempty"`
}

// Letters visits this site's dead letters, or those with the given ids: flow by flow, oldest first.
func (j *Job) Letters(ctx context.Context, ids []string, visit func(*config.Flow, deadletter.Letter) error) error {
	if !slices.ContainsFunc(j.Config.Streams, func(f config.Flow) bool { return f.DeadLetter != nil }) {
		return errors.New("no flow has a dead_letter setting")
	}
	unseen := slices.Clone(ids)
	var errs []error
	for i := range j.Config.Streams {
		flow := &j.Config.Streams[i]
		if flow.DeadLetter == nil {
			continue
		}
		err := deadletter.Each(ctx, flow, j.conns, func(l deadletter.Letter) error {
			if l.Site != j.Config.Name || len(ids) > 0 && !slices.Contains(ids, l.ID) {
				return nil
			}
			unseen = slices.DeleteFunc(unseen, func(id string) bool { return id == l.ID })
			if !flow.Discovers() {
				return visit(flow, l)
			}
			if slices.ContainsFunc(j.Config.Streams, func(f config.Flow) bool { return f.Stream == l.Stream && f.Name == l.Flow }) {
				return nil // a flow that names its stream wins over a pattern
			}
			found := flow.ForStream(l.Stream)
			return visit(&found, l)
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", nameOf(flow), err))
		}
	}
	if len(errs) == 0 && len(unseen) > 0 {
		return fmt.Errorf("there is no dead letter with the id %s", unseen[0])
	}
	return errors.Join(errs...)
}

// Replay sends dead letters to their flows' targets again, and tells each one's fate.
// The letters stay where they are.
func (j *Job) Replay(ctx context.Context, ids []string, tell func(Outcome)) error {
	var order []*replay
	replays := map[Name]*replay{}
	// A fault is reported only after the letters that could be read have gone.
	listErr := j.Letters(ctx, ids, func(flow *config.Flow, l deadletter.Letter) error {
		r := replays[nameOf(flow)]
		if r == nil {
			r = &replay{job: j, flow: *flow, since: l.Time, ids: map[string]bool{}, tell: tell}
			r.history = history{job: j, flow: &r.flow, newest: map[string]uint64{}}
			replays[nameOf(flow)], order = r, append(order, r)
		}
		r.ids[l.ID] = true
		r.history.expect(l)
		j.total.Add(1)
		return nil
	})
	err := j.Letters(ctx, ids, func(flow *config.Flow, l deadletter.Letter) error {
		r := replays[nameOf(flow)]
		if r == nil || !r.ids[l.ID] {
			return nil // it has only just been set aside
		}
		if err := r.add(ctx, l); err != nil {
			r.waiting = nil
			return err
		}
		return nil
	})
	if err == nil {
		err = listErr // the second reading passes over what the first did not reach
	}
	for _, r := range order {
		if failure := r.flush(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", nameOf(&r.flow), failure))
		}
	}
	return err
}
