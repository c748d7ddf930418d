package switchover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
)

// errStranded is the cause on a saved letter.
var errStranded = errors.New("only the demoted stream had it")

// shut leaves the stream no way to take a message, and none to expire one.
func (t *demoted) shut(ctx context.Context) error {
	now, err := t.target.Inspect(ctx)
	if err != nil {
		return err
	}
	if !now.Created.Equal(t.held.Created) {
		return errors.New("it was made anew since the plan was made")
	}
	if now.Config.Sealed || now.Config.Mirror != nil { // no application can write to those
		return nil
	}
	cfg := maps.Clone(now.Raw)
	for _, setting := range []string{"sources", "subject_transform", "republish", "max_age", "subject_delete_marker_ttl"} {
		delete(cfg, setting)
	}
	cfg.Set("subjects", []string{"_SR." + t.Stream + ".demoted"})
	if _, err := t.target.Configure(ctx, cfg); err != nil {
		return fmt.Errorf("shutting its writers out: %w", err)
	}
	return nil
}

// saveAndDelete deletes the stream once it has taken nothing since the last of it was saved.
func (d *Demotion) saveAndDelete(ctx context.Context, t *demoted, archive *deadletter.Archive) error {
	const settling = 250 * time.Millisecond // for what the servers had taken, and not stored, when the stream was shut
	t.Saved = 0
	for savedTo, looks := t.fork.shared, 0; ; looks++ {
		now, err := t.target.Inspect(ctx)
		switch {
		case err != nil:
			return err
		case !now.Created.Equal(t.held.Created):
			return errors.New("it was made anew meanwhile")
		case looks > 0 && now.State.LastSeq <= savedTo:
			return d.delete(ctx, t)
		}
		if err := d.save(ctx, t, opened{t.target, now}, savedTo+1, archive); err != nil {
			return fmt.Errorf("saving its messages: %w. It takes no writes, and nothing is deleted; run the command again", err)
		}
		savedTo = now.State.LastSeq
		if err := backoff.Sleep(ctx, settling); err != nil {
			return err
		}
	}
}

func (d *Demotion) save(ctx context.Context, t *demoted, old opened, from uint64, archive *deadletter.Archive) error {
	if err := d.readers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.readers.Release(1)
	origin := connector.Origin{Identity: provenance.StreamID(t.Stream, old.info.Created), Events: true}
	return archive.Append(ctx, func(yield func(deadletter.Letter, error) bool) {
		for m, err := range old.messages(ctx, from) {
			if err != nil {
				yield(deadletter.Letter{}, err)
				return
			}
			if m.Subject == replica.GapSubject {
				continue
			}
			t.Saved++
			m.Key = m.Subject
			cause := errStranded
			if old.info.Config.Mirror != nil || replica.ByServer(m) {
				cause = migrate.ErrDerived
			}
			letter := deadletter.NewLetter(d.job.config.Name, &t.flow, origin, m, cause)
			letter.Time = m.Time // a replay leaves out a key that has had a value since
			if !yield(letter, nil) {
				return
			}
		}
	})
}

// delete makes sure that the source, which has the only other copy of what was not saved, is still the stream that was compared.
func (d *Demotion) delete(ctx context.Context, t *demoted) error {
	origin, err := t.inspectSource(ctx)
	if err != nil {
		return fmt.Errorf("%w; nothing is deleted", err)
	}
	if !origin.Created.Equal(t.origin.Created) || origin.State.LastSeq < t.origin.State.LastSeq {
		return errors.New("the source is no longer the stream that was compared; nothing is deleted")
	}
	return t.target.Remove(ctx)
}
