package migrate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
)

var errAllTold = errors.New("every letter has its fate")

var (
	_ connector.Results = (*answers)(nil)
	_ connector.Reader  = noReader{}
)

// answers hears the target, and ends the wait for it.
type answers struct {
	replay  *replay
	letters []deadletter.Letter
	fail    context.CancelCauseFunc
	timeout *time.Timer

	mu     sync.Mutex
	left   int
	fault  error
	stored []deadletter.Letter
}

// settle takes the target's word on m: stored, unless there is a refusal.
func (a *answers) settle(m *connector.Message, refusal error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timeout.Reset(replayTimeout)
	if l := a.letters[m.Ticket]; refusal == nil {
		a.stored = append(a.stored, l)
	} else {
		a.replay.report(l, Refused, refusal)
	}
	a.left--
	if a.left == 0 {
		a.fail(errAllTold)
	}
}

func (a *answers) Stored(msgs ...*connector.Message) {
	for _, m := range msgs {
		a.settle(m, nil)
	}
}

// Skipped counts as replayed: the target has the message, since it came from there.
func (a *answers) Skipped(m *connector.Message) { a.settle(m, nil) }

func (a *answers) Refused(_ context.Context, m *connector.Message, cause error) bool {
	a.settle(m, cause)
	return true
}

func (a *answers) Retrying(_ *connector.Message, cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fault = cause
}

func (a *answers) Failed(cause error) { a.fail(cause) }

func (a *answers) giveUp() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fail(errors.Join(fmt.Errorf("nothing was confirmed for %v", replayTimeout), a.fault))
}

// noReader tells a target where the letters came from, and has nothing to read.
type noReader struct{ origin connector.Origin }

func (n noReader) Origin() connector.Origin                        { return n.origin }
func (noReader) Read(context.Context) ([]connector.Message, error) { return nil, connector.ErrEnd }
func (noReader) Commit(*connector.Message)                         {}
func (noReader) Close(context.Context) error                       { return nil }
