package replicator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/flow/buffer"
)

// memorySource gives count messages, one at each Read, and then end.
type memorySource struct {
	t                      *testing.T
	count, read, committed uint64
	end, closeErr          error
	closed                 bool
}

func (s *memorySource) Open(context.Context) (connector.Reader, error) { return s, nil }
func (s *memorySource) Origin() connector.Origin                       { return connector.Origin{} }

func (s *memorySource) Read(context.Context) ([]connector.Message, error) {
	if s.read == s.count {
		return nil, s.end
	}
	s.read++
	return []connector.Message{{Position: connector.Position{Seq: s.read}}}, nil
}

func (s *memorySource) Commit(last *connector.Message) {
	if s.closed || last.Position.Seq <= s.committed {
		s.t.Errorf("committed %d after %d; closed: %t", last.Position.Seq, s.committed, s.closed)
	}
	s.committed = last.Position.Seq
}

func (s *memorySource) Close(context.Context) error {
	s.closed = true
	return s.closeErr
}

// manualTarget leaves it to the test to answer for what is written.
type manualTarget struct {
	connector.Results
	written chan *connector.Message
}

func (t *manualTarget) Open(_ context.Context, _ connector.Reader, results connector.Results) (connector.Writer, error) {
	t.Results = results
	return t, nil
}

func (t *manualTarget) Write(msgs []*connector.Message) {
	for _, m := range msgs {
		t.written <- m
	}
}

func (t *manualTarget) Close(context.Context) error {
	close(t.written)
	return nil
}

// singlePass is one attempt between those two. Its hook requires source order, and waits until resume is closed.
type singlePass struct {
	flow   *flow
	source *memorySource
	target *manualTarget
	heard  uint64
	resume chan struct{}
	ended  chan error
}

func newSinglePass(t *testing.T, count uint64) *singlePass {
	p := &singlePass{
		source: &memorySource{t: t, count: count, end: connector.ErrEnd},
		target: &manualTarget{written: make(chan *connector.Message, count)},
		resume: make(chan struct{}),
		ended:  make(chan error, 1),
	}
	f := &flow{shared: &shared{once: &Once{}}, log: slog.New(slog.DiscardHandler), counts: &counts{}, share: new(buffer.Pool).Join()}
	f.health = &health{log: f.log, counts: f.counts, askSource: wake.New()}
	f.hooks.Result = func(r Result) {
		<-p.resume
		p.heard++
		if r.Message.Position.Seq != p.heard {
			t.Errorf("the hook heard of %d in place of %d", r.Message.Position.Seq, p.heard)
		}
	}
	p.flow = f
	return p
}

func (p *singlePass) start(ctx context.Context) {
	go func() { p.ended <- p.flow.attempt(ctx, p.source, p.target, func() {}) }()
}

// storeAll confirms messages until the writer is closed.
func (p *singlePass) storeAll() {
	for m := range p.target.written {
		p.target.Stored(m)
	}
}

func (p *singlePass) expectEnd(t *testing.T, want error, through uint64) {
	t.Helper()
	err := <-p.ended
	if !errors.Is(err, want) || p.heard != through || p.source.committed != through {
		t.Fatalf("ended with %v, %d heard and %d committed; want %v and %d", err, p.heard, p.source.committed, want, through)
	}
}

func TestResultsOfManyWorkersArriveInOrder(t *testing.T) {
	const count = 20_000
	p := newSinglePass(t, count)
	close(p.resume)
	p.start(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	for range 8 {
		workers.Go(p.storeAll)
	}
	p.expectEnd(t, nil, count)
}

func TestASlowHookHoldsTheSourceButNoOtherWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 1000
		p := newSinglePass(t, count)
		p.start(t.Context())
		first := <-p.target.written
		go p.target.Stored(first)
		synctest.Wait()

		go p.storeAll()
		synctest.Wait()
		p.target.Retrying(nil, errors.New("busy"))
		p.flow.health.needsLag()
		synctest.Wait()
		if len(p.target.written) > 0 {
			t.Error("a second worker is held up")
		}
		if p.source.read == count || p.source.committed > 0 {
			t.Errorf("%d were read and %d committed behind the hook", p.source.read, p.source.committed)
		}
		close(p.resume)
		p.expectEnd(t, nil, count)
	})
}

func TestASinglePassWaitsForItsLastCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newSinglePass(t, 1)
		p.start(t.Context())
		go p.storeAll()
		synctest.Wait()
		if p.source.closed {
			t.Error("the pass ended while the hook was running")
		}
		close(p.resume)
		p.expectEnd(t, nil, 1)
	})
}

func TestNothingIsReportedAfterAnAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newSinglePass(t, 3)
		p.start(t.Context())
		first, second, late := <-p.target.written, <-p.target.written, <-p.target.written
		go p.target.Stored(first)
		synctest.Wait()
		p.target.Stored(second)
		p.target.Failed(io.ErrClosedPipe)
		synctest.Wait()
		close(p.resume)
		p.expectEnd(t, io.ErrClosedPipe, 2)

		p.target.Stored(late)
		p.target.Retrying(late, io.ErrClosedPipe)
		if p.heard != 2 || p.flow.counts.snapshot().faults > 0 || p.flow.share.Held() != 0 {
			t.Errorf("a late answer was taken: %d heard, %d bytes held", p.heard, p.flow.share.Held())
		}
	})
}

func TestOnlyErrEndCompletesASinglePass(t *testing.T) {
	for _, end := range []error{io.EOF, context.Canceled, fmt.Errorf("reply: %w", connector.ErrEnd)} {
		p := newSinglePass(t, 0)
		p.source.end = end
		p.start(t.Context())
		p.expectEnd(t, end, 0)
	}
}

func TestASinglePassFailsIfItLosesTheSourceBeforeSaving(t *testing.T) {
	p := newSinglePass(t, 1)
	p.source.closeErr = connector.ErrUnreachable
	close(p.resume)
	p.start(t.Context())
	p.storeAll()
	p.expectEnd(t, connector.ErrUnreachable, 1)
}
