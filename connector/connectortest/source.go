// Package connectortest holds the contract suites: what every source and every
// target must do for the pipeline's guarantee to hold. Each connector runs one
// from its own tests, and so can a connector that is written elsewhere.
package connectortest

import (
	"context"
	"errors"
	"log/slog"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/connector"
)

// sourceTimeout is how long to wait for what should take a moment.
const sourceTimeout = time.Minute

// SourceEnv is the environment of a flow ORDERS at the site EAST, which logs to the test.
func SourceEnv(t testing.TB) connector.Env {
	env := connector.Env{
		Site:    "EAST",
		Logger:  slog.New(slog.NewTextHandler(t.Output(), nil)),
		Metrics: prometheus.NewRegistry(),
	}
	env.Flow.Name, env.Flow.Stream = "ORDERS", "ORDERS"
	return env
}

// Reading is an open reader. Its methods fail the test rather than return errors.
type Reading struct {
	connector.Reader
	t      testing.TB
	unread []connector.Message
	// last is the last message, of any kind, that a method has passed.
	last   *connector.Message
	closed bool
}

// OpenSource opens a reader, which is closed when the test ends. It waits for an earlier reader to be let go.
func OpenSource(t testing.TB, source connector.Source) *Reading {
	t.Helper()
	r := &Reading{t: t}
	var err error
	await(t, "the source to be free", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), sourceTimeout)
		defer cancel() // the reader must outlive it
		pprof.Do(ctx, pprof.Labels("reader", t.Name()), func(ctx context.Context) { r.Reader, err = source.Open(ctx) })
		return !errors.Is(err, connector.ErrRival)
	})
	if err != nil {
		t.Fatalf("open: %v", err)
	}
	t.Cleanup(func() {
		if !r.closed {
			r.Abandon()
		}
	})
	return r
}

// Next returns the next message, of any kind, or the error that ends the attempt.
func (r *Reading) Next() (*connector.Message, error) {
	r.t.Helper()
	if len(r.unread) == 0 {
		ctx, cancel := context.WithTimeout(r.t.Context(), sourceTimeout)
		defer cancel()
		msgs, err := r.Read(ctx)
		switch {
		case ctx.Err() != nil:
			r.t.Fatalf("nothing was read in %s", sourceTimeout)
		case err != nil:
			return nil, err
		case len(msgs) == 0:
			r.t.Fatal("Read returned neither a message nor an error")
		}
		r.unread = msgs
	}
	r.last, r.unread = &r.unread[0], r.unread[1:]
	return r.last, nil
}

// Take returns the next count messages that are for the target.
func (r *Reading) Take(count int) []*connector.Message {
	r.t.Helper()
	var msgs []*connector.Message
	for deadline := time.Now().Add(5 * sourceTimeout); len(msgs) < count; {
		m, err := r.Next()
		if err != nil || time.Now().After(deadline) {
			r.t.Fatalf("read %d of %d messages: %v", len(msgs), count, err)
		}
		if m.Kind == connector.Fresh {
			msgs = append(msgs, m)
		}
	}
	return msgs
}

// Rest returns the messages for the target up to the error that ends the attempt.
func (r *Reading) Rest() (msgs []*connector.Message, err error) {
	r.t.Helper()
	for {
		m, err := r.Next()
		if err != nil {
			return msgs, err
		}
		if m.Kind == connector.Fresh {
			msgs = append(msgs, m)
		}
	}
}

// Confirm commits all that has been passed.
func (r *Reading) Confirm() {
	if r.last != nil {
		r.Commit(r.last)
	}
}

// Stop closes the reader, which must save what was committed.
func (r *Reading) Stop() {
	r.t.Helper()
	if err := r.close(); err != nil {
		r.t.Fatalf("close: %v", err)
	}
}

// Abandon closes a reader whose server may be out of reach.
func (r *Reading) Abandon() { _ = r.close() }

func (r *Reading) close() error {
	r.closed = true
	ctx, cancel := context.WithTimeout(context.Background(), sourceTimeout/6)
	defer cancel()
	return r.Close(ctx)
}

// ReadOnce returns all that a source with Env.Once has, and commits it.
func ReadOnce(t testing.TB, source connector.Source) []*connector.Message {
	t.Helper()
	r := OpenSource(t, source)
	msgs, err := r.Rest()
	if err != connector.ErrEnd { //nolint:errorlint // it must be the very error
		t.Fatalf("a single run ended with %v after %d messages", err, len(msgs))
	}
	r.Confirm()
	r.Stop()
	return msgs
}

// readerGoroutines returns the stacks of those that the test's readers started.
func readerGoroutines(t testing.TB) []string {
	var dump strings.Builder
	if err := pprof.Lookup("goroutine").WriteTo(&dump, 1); err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(strings.Split(dump.String(), "\n\n"), func(stack string) bool {
		return !strings.Contains(stack, `"reader":"`+t.Name()+`"`)
	})
}

func await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(sourceTimeout); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}
