package sweep

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	js "github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// sweepWidth is how many subjects are dealt with at once.
	sweepWidth = 16
	// readPerLookup is about how many headers a long link carries in one round trip.
	readPerLookup = 20_000
)

// comparison is one sweep. It never takes an emptied source for many deletions.
type comparison struct {
	*Sweeper
	source *js.StreamInfo
	// unemptiedFrom is the first sequence that cannot have gone in a purge of the whole source.
	unemptiedFrom uint64
	// atSource is the chunks that the source has, and strays the subjects that it has not, both as the target names them.
	atSource map[string]bool
	strays   map[string]bool
	// names is the newest entry of each object, and of each stray key.
	names map[string]entry
}

// entry is an object's metadata, or a key's value.
type entry struct {
	seq uint64
	// copy is nil if another writer stored it.
	copy *provenance.Copy
	// chunks is the subject of an object's content, which live says that it still has.
	chunks string
	live   bool
}

func (s *comparison) run(ctx context.Context, await catchUp) error {
	if err := s.findStrays(ctx); err != nil || len(s.strays) == 0 {
		return err
	}
	// Metadata for stray chunks may have been read just before the source lost it.
	if err := await(ctx, s.source.State.LastSeq); err != nil {
		return err
	}
	if err := s.readNames(ctx); err != nil {
		return err
	}
	if err := s.purgeGhosts(ctx); err != nil {
		return err
	}
	return s.purgeChunks(ctx)
}

// findStrays lists the target first, so that nothing is a stray for being new.
func (s *comparison) findStrays(ctx context.Context) error {
	others := s.othersSoFar()
	s.strays, s.atSource = map[string]bool{}, map[string]bool{}
	err := s.Flow.Target.Subjects(ctx, s.head()+">", func(subject string) { s.strays[subject] = true })
	if err != nil {
		return fmt.Errorf("listing stream %s: %w", s.Flow.Target.Name(), err)
	}
	for chunks := range others {
		if !s.strays[chunks] {
			s.forget(chunks)
		}
	}
	forth := subjects.NewMapping("", "", s.Flow.Source.Name(), s.Flow.Target.Name())
	err = s.Flow.Source.Subjects(ctx, ">", func(subject string) {
		subject = forth.Apply(subject)
		delete(s.strays, subject)
		if s.isChunk(subject) {
			s.atSource[subject] = true
		}
	})
	if err != nil {
		return fmt.Errorf("source: listing stream %s: %w", s.Flow.Source.Name(), err)
	}
	s.source, s.unemptiedFrom, err = s.look(ctx)
	return err
}

func (s *comparison) readNames(ctx context.Context) error {
	info, err := s.Flow.Target.Current(ctx)
	if err != nil {
		return err
	}
	if !s.isStore() && uint64(len(s.strays)) < info.State.Msgs/readPerLookup {
		return s.lookUpStrays(ctx)
	}
	all := connector.Range{Filter: s.head() + ">", HeadersOnly: true}
	if s.isStore() {
		all = connector.Range{Filter: s.head() + "M.>"}
	}
	s.names = map[string]entry{}
	return s.scanNames(ctx, all, func(m *connector.Message) {
		e := entry{seq: m.Position.Seq, copy: s.copyOf(m)}
		if s.isStore() {
			e.chunks, e.live = s.chunksOf(m), !gjson.GetBytes(m.Data, "deleted").Bool()
			if e.copy == nil {
				s.noteOther(e.chunks, m.Subject)
			} else if s.strays[e.chunks] {
				s.claim(e.chunks)
			}
		}
		if s.isStore() || s.strays[m.Subject] {
			s.names[m.Subject] = e
		}
	})
}

// lookUpStrays reads the names of a few stray keys, and spares the rest of the bucket.
func (s *comparison) lookUpStrays(ctx context.Context) error {
	s.names = map[string]entry{}
	for key := range s.strays {
		if !subjects.Literal(key) {
			continue
		}
		m, err := s.Flow.Target.Last(ctx, key)
		if err != nil {
			return err
		} else if m != nil {
			s.names[key] = entry{seq: m.Position.Seq, copy: s.copyOf(m)}
		}
	}
	return nil
}

// purgeGhosts removes the names that the source has given up one by one.
func (s *comparison) purgeGhosts(ctx context.Context) error {
	newest := map[string]entry{} // the last metadata to speak of some chunks
	for _, e := range s.names {
		if e.seq > newest[e.chunks].seq {
			newest[e.chunks] = e
		}
	}
	ours := func(e entry) bool { return e.copy != nil && e.copy.SourceID == s.Flow.Source.ID }
	ghosts := map[string]entry{}
	for name, e := range s.names {
		if !s.strays[name] {
			continue
		}
		// In a loop, the source may have renamed an object that the target stored. A link may name no chunks.
		later := newest[e.chunks]
		renamed := s.isStore() && subjects.Literal(e.chunks) && later.seq > e.seq && (ours(e) || ours(later))
		singly := ours(e) && s.wentSingly(e.copy)
		if renamed || singly && !s.atSource[e.chunks] {
			ghosts[name] = e
		}
	}
	purged, err := s.purge(ctx, slices.Collect(maps.Keys(ghosts)), func(_ context.Context, name string) (uint64, error) {
		return ghosts[name].seq, nil
	})
	for _, name := range purged {
		delete(s.names, name)
	}
	return err
}

// wentSingly reports whether a copy's original, which is gone, was taken neither by a limit nor by emptying the source.
func (s *comparison) wentSingly(c *provenance.Copy) bool {
	state := &s.source.State
	if state.Msgs == 0 {
		return false
	}
	// Both would have taken everything older as well.
	return c.Seq > state.FirstSeq || c.Seq >= s.unemptiedFrom && !resume.MayHaveExpired(s.source, c.Millis)
}

// purgeChunks removes the stray chunks that no object on the target has.
func (s *comparison) purgeChunks(ctx context.Context) error {
	var newestCopy uint64
	for _, e := range s.names {
		if e.live {
			delete(s.strays, e.chunks)
		}
		if e.copy != nil {
			newestCopy = max(newestCopy, e.seq)
		}
	}
	loose := slices.DeleteFunc(slices.Collect(maps.Keys(s.strays)), func(subject string) bool { return !s.isChunk(subject) })
	others, returnedTo := s.othersSoFar(), sync.OnceValues(func() (uint64, error) { return s.returnedTo(ctx) })
	purged, err := s.purge(ctx, loose, func(ctx context.Context, chunks string) (uint64, error) {
		m, err := s.Flow.Target.Last(ctx, chunks)
		if m == nil {
			return 0, err
		}
		if replaced := s.names[others[chunks]].copy != nil; replaced || s.claims(chunks) || s.fromOurSource(s.copyOf(m)) {
			return m.Position.Seq, nil
		}
		// Another writer's chunks that have been in the source, and are there no more, were
		// replaced there. Those of an upload under way have either not arrived, or are still there.
		if seq, err := returnedTo(); m.Position.Seq > seq || m.Position.Seq > newestCopy {
			return 0, err
		}
		return m.Position.Seq, nil
	})
	for _, chunks := range purged {
		s.forget(chunks)
	}
	return err
}

// returnedTo is how far, at least, the flows of a loop have carried the target's messages to the source.
func (s *comparison) returnedTo(ctx context.Context) (seq uint64, err error) {
	onward, _, err := s.Onward(ctx)
	if err != nil {
		return 0, err
	}
	for _, c := range onward {
		if c.Confirmed.Target == s.Flow.Source.ID && c.Confirmed.Copied.Seq > 0 {
			return c.Floor, nil
		}
	}
	// In a longer ring, or with no checkpoint, only the copies can tell.
	names := connector.Range{Filter: s.back(s.head() + "M.>"), HeadersOnly: true}
	err = s.Flow.Source.Scan(ctx, names, s.source.State.LastSeq, func(m *connector.Message) error {
		seq = max(seq, provenance.SeqIn(m.RawHeader, s.Flow.Target.Name(), s.Flow.Target.ID))
		return nil
	})
	return seq, err
}

// fromOurSource takes in the old tool's copies, and those of the source's earlier incarnations.
func (s *comparison) fromOurSource(c *provenance.Copy) bool {
	return c != nil && (c.SourceID == s.Flow.Source.ID || c.SourceID == "" || c.Millis < s.source.Created.UnixMilli())
}

// purge removes each subject up to the sequence that upTo gives for it, unless that is 0.
func (s *comparison) purge(ctx context.Context, doomed []string, upTo func(context.Context, string) (uint64, error)) ([]string, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(sweepWidth)
	purged := make([]string, len(doomed))
	for i, subject := range doomed {
		if !subjects.Literal(subject) {
			continue
		}
		group.Go(func() error {
			last, err := upTo(ctx, subject)
			if last == 0 {
				return err
			}
			// A list of several pages can miss a subject while others come and go.
			if m, err := s.Flow.Source.Last(ctx, s.back(subject)); m != nil || err != nil {
				return err
			}
			if err := s.Purge(ctx, subject, last); err != nil {
				return fmt.Errorf("purging %s: %w", subject, err)
			}
			s.Log.Debug("purged what the source no longer has", "subject", subject)
			purged[i] = subject
			return nil
		})
	}
	err := group.Wait()
	return purged, err
}
