package sampling

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	saveInterval = time.Second
	// restPerSave keeps saving a large table to a twentieth of one core.
	restPerSave     = 20
	maxSaveInterval = time.Minute
)

// store keeps a table in its file. No trouble with the file stops the copy.
type store struct {
	file     idtrack.File
	table    *idtrack.Table
	log      *slog.Logger
	readOnly bool

	mu      sync.Mutex
	saved   idtrack.Stats
	failing bool
}

func (s *store) load() {
	if !s.readOnly {
		s.file.RemoveDrafts()
	}
	state, err := s.file.Read()
	if errors.Is(err, idtrack.ErrDamaged) && !s.readOnly {
		path, moveErr := s.file.SetAside(time.Now())
		if moveErr == nil {
			s.log.Warn("the state file is damaged and was set aside; starting without it", "moved_to", path, "error", err)
			return
		}
		err = errors.Join(err, moveErr)
	}
	switch {
	case err == nil:
		s.table.Adopt(s.believable(state))
		s.saved = s.table.Stats()
		s.log.Info("loaded the table of senders", "file", s.file, "senders", s.saved.Senders)
	case !errors.Is(err, fs.ErrNotExist):
		s.readOnly = true
		s.log.Warn("cannot read the state file, so it is left as it is and no state is saved until the flow restarts", "error", err)
	}
}

// believable leaves out what a wrong clock has dated ahead, since nothing would fall due before that date.
func (s *store) believable(state idtrack.State) idtrack.State {
	limit, all := idtrack.At(time.Now()).Add(idtrack.MaxSkew), state.Entries
	warn := sync.OnceFunc(func() { s.log.Warn("passed over what the state file dates more than an hour ahead", "file", s.file) })
	if max(state.Through, state.Muted, state.Held) > limit {
		warn()
		state.Mark = idtrack.Mark{}
	}
	state.Entries = func(yield func(idtrack.Entry) bool) {
		for e := range all {
			if max(e.Seen, e.Copied) > limit {
				warn()
			} else if !yield(e) {
				return
			}
		}
	}
	return state
}

func (s *store) run(ctx context.Context) {
	for rest := saveInterval; backoff.Sleep(ctx, rest) == nil; {
		// A table of which only the time has moved is still right, and an idle flow leaves the disk alone.
		if start := time.Now(); s.table.Stats().Revision != s.lastSaved().Revision {
			s.save()
			rest = min(max(saveInterval, restPerSave*time.Since(start)), maxSaveInterval)
		}
	}
	if s.table.Stats() != s.lastSaved() {
		s.save()
	}
}

func (s *store) lastSaved() idtrack.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.saved
}

func (s *store) save() {
	if s.readOnly {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.table.Stats()
	err := s.file.Write(s.table.Snapshot())
	switch {
	case err == nil:
		s.saved = stats
		if s.failing {
			s.log.Info("the table of senders is being saved again", "file", s.file)
		}
	case !s.failing:
		s.log.Warn("cannot save the table of senders", "file", s.file, "error", err)
	}
	s.failing = err != nil
}
