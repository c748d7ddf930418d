package streamread

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// editPoll is how often a stream is asked for its settings. Its advisories do not
// reach a user that may not subscribe to them, or another account.
const editPoll = 5 * time.Second

// Edits watches a stream for changes to its settings. A server sends the advisory of an edit before
// the messages that follow it. So a reader on the same connection can act on the edit first.
type Edits struct {
	stream      jsapi.Stream
	unsubscribe func()
	heard       wake.Signal
	// advisories counts those that have come, and judged those that a look has covered.
	advisories, judged atomic.Uint64
	looking            sync.Mutex
}

// WatchEdits starts to listen. Call it before asking for the info that later settings are compared with.
func WatchEdits(stream jsapi.Stream) (*Edits, error) {
	e := &Edits{stream: stream, heard: wake.New()}
	var err error
	e.unsubscribe, err = stream.Conn.SubscribeOptional(e.advisory(), func(*natsconn.Delivery) {
		e.advisories.Add(1)
		e.heard.Raise()
	})
	if err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Edits) advisory() string { return "$JS.EVENT.ADVISORY.STREAM.UPDATED." + e.stream.Name }

// Deaf reports whether the advisories cannot come, so that [Edits.Check] knows of no edit.
func (e *Edits) Deaf() bool { return e.stream.Conn.Imported() || e.stream.Conn.Refused(e.advisory()) }

// Check gives the stream's info to judge, if an advisory has come since judge last returned nil.
// Call it between receiving messages and handing them on.
func (e *Edits) Check(ctx context.Context, judge func(*jetstream.StreamInfo) error) error {
	if e.advisories.Load() == e.judged.Load() {
		return nil
	}
	e.looking.Lock()
	defer e.looking.Unlock()
	count := e.advisories.Load()
	info, err := e.stream.Info(ctx)
	if err != nil {
		return err
	}
	if err := judge(info); err != nil {
		return err
	}
	e.judged.Store(count)
	return nil
}

// Run gives the stream's info to judge after each advisory and every few seconds, until judge fails or ctx ends.
func (e *Edits) Run(ctx context.Context, judge func(*jetstream.StreamInfo) error) error {
	// On whole seconds, so that a process with many idle flows wakes seldom, but not all on the same one.
	offset := rand.N(editPoll).Truncate(time.Second)
	for {
		due := time.Now().Add(-offset).Truncate(editPoll).Add(editPoll + offset)
		select {
		case <-e.heard:
		case <-time.After(time.Until(due)):
		case <-ctx.Done():
			return ctx.Err()
		}
		info, err := e.stream.Info(ctx)
		if err != nil { // a stream that is gone is for its reader to notice
			continue
		}
		if err := judge(info); err != nil {
			return err
		}
	}
}

// Close stops listening.
func (e *Edits) Close() { e.unsubscribe() }
