package connectortest

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Store is a new, empty thing to read, such as a stream, a database or a table.
type Store struct {
	// Source makes a source that reads it. env is from [SourceEnv], and lacks the URL and the connector's settings.
	Source func(env connector.Env) connector.Source
	// Append adds the items first to last, in that order, each under a key of its own.
	Append func(first, last int)
	// Number tells which item a message is.
	Number func(*connector.Message) int
	// Cut breaks the connections of the open readers, and lets new ones be made.
	Cut func()
	// LagIsBound says that the source's lag may count more than its messages.
	LagIsBound bool
}

// Source runs the contract of [connector.Source], in parallel, with a new store for each part.
func Source(t *testing.T, newStore func(*testing.T) Store) {
	for name, test := range map[string]func(sourceScene){
		"messages come whole and in order":       sourceScene.order,
		"a lone message comes at once":           sourceScene.lone,
		"what is committed is not read again":    sourceScene.committed,
		"what is not committed is read again":    sourceScene.uncommitted,
		"a cut connection loses nothing":         sourceScene.cut,
		"sites and flows keep separate places":   sourceScene.separate,
		"a dry run saves nothing":                sourceScene.dryRun,
		"a single run ends":                      sourceScene.once,
		"a cut does not end a single run":        sourceScene.onceCut,
		"start_at_end counts only once":          sourceScene.startAtEnd,
		"an idle source marks time for sampling": sourceScene.markers,
		"lag counts what is not committed":       sourceScene.lag,
		"a check passes and consumes nothing":    sourceScene.check,
		"a closed reader leaves no goroutine":    sourceScene.goroutines,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(sourceScene{t, newStore(t)})
		})
	}
}

type sourceScene struct {
	*testing.T
	Store
}

// source makes one afresh, as a restarted process would.
func (s sourceScene) source(changes ...func(*connector.Env)) connector.Source {
	env := SourceEnv(s)
	for _, change := range changes {
		change(&env)
	}
	return s.Source(env)
}

func (s sourceScene) open(changes ...func(*connector.Env)) *Reading {
	s.Helper()
	return OpenSource(s, s.source(changes...))
}

// backlog lets the flow run first, since some sources keep changes only from then on.
func (s sourceScene) backlog(count int) {
	s.Helper()
	s.open().Stop()
	s.Append(1, count)
}

func (s sourceScene) expect(msgs []*connector.Message, first, last int) {
	s.Helper()
	for i, m := range msgs {
		if got := s.Number(m); got != first+i {
			s.Fatalf("read item %d in place of %d", got, first+i)
		}
	}
	if len(msgs) != last-first+1 {
		s.Fatalf("read %d items, want %d to %d", len(msgs), first, last)
	}
}

func (s sourceScene) read(r *Reading, first, last int) []*connector.Message {
	s.Helper()
	msgs := r.Take(last - first + 1)
	s.expect(msgs, first, last)
	return msgs
}

// readThrough requires the items up to last, from no later than first.
func (s sourceScene) readThrough(r *Reading, first, last int) {
	s.Helper()
	from := s.Number(r.Take(1)[0])
	if from > first {
		s.Fatalf("reading went on from item %d, and %d was not committed", from, first)
	}
	s.read(r, from+1, last)
}

func once(env *connector.Env) { env.Once = true }

func (s sourceScene) order() {
	s.backlog(1500)
	r := s.open()
	origin := r.Origin()
	if !regexp.MustCompile(`^[\w-]+$`).MatchString(origin.Identity) {
		s.Errorf("the identity is %q", origin.Identity)
	}
	msgs := s.read(r, 1, 1500)
	s.Append(1501, 1600)
	msgs = append(msgs, s.read(r, 1501, 1600)...)
	s.expect(msgs, 1, 1600) // the earlier ones are the caller's, and must not have been overwritten

	ids := map[string]bool{}
	for _, m := range msgs {
		covered := slices.ContainsFunc(origin.Subjects, func(pattern string) bool { return subjects.Match(pattern, m.Subject) })
		if !covered || !subjects.Literal(m.Subject) {
			s.Fatalf("the subject %q is not one of %q", m.Subject, origin.Subjects)
		}
		if m.Key == "" || m.Time.IsZero() || m.Position == (connector.Position{}) || ids[origin.ID(m)] {
			s.Fatalf("a message lacks a key, a time, a position or an ID of its own: %+v", m)
		}
		ids[origin.ID(m)] = true
	}
}

func (s sourceScene) lone() {
	r := s.open()
	for item := 1; item <= 3; item++ {
		s.Append(item, item)
		s.read(r, item, item)
	}
	ctx, cancel := context.WithTimeout(s.Context(), 50*time.Millisecond)
	defer cancel()
	var err error
	for err == nil {
		_, err = r.Read(ctx)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		s.Fatalf("an idle Read ended with %v", err)
	}
}

func (s sourceScene) committed() {
	s.backlog(250)
	s.expect(ReadOnce(s, s.source(once)), 1, 250)
	r := s.open()
	s.Append(251, 251)
	s.read(r, 251, 251)
}

func (s sourceScene) uncommitted() {
	s.backlog(300)
	r := s.open()
	origin, msgs := r.Origin(), s.read(r, 1, 300)
	r.Stop()

	r = s.open()
	for i, m := range s.read(r, 1, 300) {
		if was, is := origin.ID(msgs[i]), r.Origin().ID(m); was != is {
			s.Fatalf("item %d had the ID %s, and now has %s", i+1, was, is)
		}
		if i+1 == 150 {
			r.Commit(m)
		}
	}
	r.Stop()
	s.readThrough(s.open(), 151, 300)
}

func (s sourceScene) cut() {
	s.backlog(20)
	source := s.source()
	r := OpenSource(s, source)
	r.Commit(s.read(r, 1, 20)[9])
	s.Cut()
	s.Append(21, 30)
	// A reader may mend its connection or fail, but not skip.
	for next := 21; next <= 30; {
		m, err := r.Next()
		if errors.Is(err, connector.ErrFatal) || errors.Is(err, connector.ErrEnd) {
			s.Fatalf("a cut connection gave %v", err)
		} else if err != nil {
			break
		}
		if m.Kind == connector.Fresh {
			s.expect([]*connector.Message{m}, next, next)
			next++
		}
	}
	r.Abandon()
	s.readThrough(OpenSource(s, source), 11, 30)
}

func (s sourceScene) separate() {
	others := []func(*connector.Env){
		func(env *connector.Env) { env.Site, env.Flow.Name = "WEST", "WEST" },
		func(env *connector.Env) { env.Flow.Name = "AUDIT" },
	}
	for _, other := range others {
		s.open(other).Stop()
	}
	s.backlog(5)
	s.expect(ReadOnce(s, s.source(once)), 1, 5)
	for _, other := range others {
		s.expect(ReadOnce(s, s.source(once, other)), 1, 5)
	}
}

func (s sourceScene) dryRun() {
	s.backlog(5)
	s.expect(ReadOnce(s, s.source(once, func(env *connector.Env) { env.DryRun = true })), 1, 5)
	s.expect(ReadOnce(s, s.source(once)), 1, 5)
}

func (s sourceScene) once() {
	s.expect(ReadOnce(s, s.source(once)), 1, 0)
	s.Append(1, 10)
	s.expect(ReadOnce(s, s.source(once)), 1, 10)
	s.expect(ReadOnce(s, s.source(once)), 11, 10)
	s.Append(11, 11)
	s.expect(ReadOnce(s, s.source(once)), 11, 11)
}

func (s sourceScene) onceCut() {
	const count = 5000
	s.backlog(count)
	source := s.source(once)
	for _, beforeCut := range []int{0, 1} {
		r := OpenSource(s, source)
		s.read(r, 1, beforeCut)
		s.Cut()
		// A reader may mend its connection, have read ahead to the end, or fail.
		rest, err := r.Rest()
		if errors.Is(err, connector.ErrFatal) {
			s.Fatalf("a cut connection gave %v", err)
		}
		last := beforeCut + len(rest)
		if errors.Is(err, connector.ErrEnd) {
			last = count
		}
		s.expect(rest, beforeCut+1, last)
		r.Abandon()
	}
	s.expect(ReadOnce(s, source), 1, count)
}

func (s sourceScene) startAtEnd() {
	atEnd := func(env *connector.Env) { env.Flow.StartAtEnd = true }
	s.Append(1, 5)
	s.open(atEnd).Stop()
	s.Append(6, 10)
	s.read(s.open(atEnd), 6, 10)
}

func (s sourceScene) markers() {
	r := s.open(func(env *connector.Env) { env.Flow.InspectDuration = time.Hour })
	s.Append(1, 3)
	s.read(r, 1, 3)
	idleSince := time.Now()
	for marks := 0; marks < 2; {
		m, err := r.Next()
		if err != nil || m.Kind != connector.Marker {
			s.Fatalf("an idle source gave %+v, %v", m, err)
		}
		if m.Time.After(idleSince) {
			marks++
		}
	}
	r.Confirm()
	r.Stop()
	s.Append(4, 4)
	s.read(s.open(), 4, 4)
}

func (s sourceScene) lag() {
	lagger, ok := s.source().(connector.Lagger)
	if !ok {
		s.Fatal("the source is not a Lagger")
	}
	lagIs := func(what string, holds func(connector.Lag) bool) {
		await(s, what, func() bool {
			lag, err := lagger.Lag(s.Context())
			if err != nil {
				s.Fatalf("lag: %v", err)
			}
			return holds(lag)
		})
	}
	s.backlog(7)
	lagIs("the backlog to show", func(lag connector.Lag) bool {
		return lag.Messages == 7 || s.LagIsBound && lag.Messages > 7 || lag.Bytes > 0
	})
	ReadOnce(s, s.source(once))
	lagIs("the backlog to go", func(lag connector.Lag) bool { return lag.Messages == 0 })
}

func (s sourceScene) check() {
	checker, ok := s.source().(connector.Checker)
	if !ok {
		s.Fatal("the source is not a Checker")
	}
	passes := func() {
		findings := checker.Check(s.Context())
		failed := slices.ContainsFunc(findings, func(f connector.Finding) bool { return f.Severity == connector.Failure })
		if failed || len(findings) == 0 {
			s.Fatalf("the check found %+v", findings)
		}
	}
	passes()
	s.backlog(3)
	passes()
	s.expect(ReadOnce(s, s.source(once)), 1, 3)
}

func (s sourceScene) goroutines() {
	s.backlog(5000)
	r := s.open()
	s.read(r, 1, 1)
	r.Stop()
	defer func() {
		if s.Failed() {
			s.Log(readerGoroutines(s))
		}
	}()
	await(s, "the reader's goroutines to end", func() bool { return len(readerGoroutines(s)) == 0 })
}
