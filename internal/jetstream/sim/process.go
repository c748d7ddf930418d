package sim

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
)

var errCut = errors.New("the connection is gone")

// process runs the flow, one attempt after another.
type process struct {
	*world
	name string
	memory
	// attempt is nil between two.
	attempt     *attempt
	frozenUntil time.Time
	retired     bool
}

// memory is what a process keeps from one attempt to the next, and loses when it is killed.
type memory struct {
	checkpoint checkpoint.Checkpoint
	history    resume.History
	tuning     ingest.Tuning
	forgetsIDs bool
}

func (p *process) startAfter(wait time.Duration) {
	p.after(wait, func() {
		if !p.retired {
			p.attempt = newAttempt(p)
			p.attempt.spawn(p.attempt.run)
		}
	})
}

func (p *process) kill() {
	p.attempt.end(errCut)
	p.memory, p.frozenUntil = memory{}, time.Time{}
}

// retire ends the process for good.
func (p *process) retire() {
	p.retired = true
	if p.attempt != nil {
		p.attempt.end(errCut)
	}
}

func (p *process) noticeMessages() {
	if p.attempt != nil {
		p.attempt.reader.more.raise()
	}
}

// tasks are an attempt's goroutines. Each runs until it waits, and only when the clock says so.
type tasks struct {
	*process
	all     []*task
	running *task
	ended   bool
}

type task struct {
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool
	err    error
}

// spawn starts a task. Its error ends the attempt.
func (ts *tasks) spawn(work func() error) {
	t := &task{}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		t.err = work()
	})
	ts.all = append(ts.all, t)
	ts.schedule(t)
}

func (ts *tasks) schedule(t *task) {
	ts.at(ts.frozenUntil, func() {
		switch {
		case ts.ended:
		case ts.now.Before(ts.frozenUntil):
			ts.schedule(t)
		default:
			ts.running = t
			t.resume()
			if t.err != nil {
				ts.end(t.err)
			}
		}
	})
}

// await suspends the running task until the function that arm is given has been called. Later calls do nothing.
func (ts *tasks) await(arm func(wake func())) error {
	if ts.ended {
		return errCut
	}
	t, woken := ts.running, false
	arm(func() {
		if !woken {
			woken = true
			ts.schedule(t)
		}
	})
	if !t.yield(struct{}{}) {
		return errCut
	}
	return nil
}

func (ts *tasks) sleep(wait time.Duration) error {
	return ts.await(func(wake func()) { ts.after(wait, wake) })
}

// call has a server do something, and waits for the answer.
func (ts *tasks) call(conn *connection, serve func()) error {
	return ts.await(func(wake func()) {
		conn.out.send(func() {
			serve()
			conn.in.send(wake)
		})
	})
}

// end lets every task run out, with all that it waits for failing, and starts the next attempt. No task may call it.
func (ts *tasks) end(why error) {
	ts.logf("%s ends its attempt: %v", ts.name, why)
	if ts.isSmooth && !ts.retired {
		ts.audit.fault = cmp.Or(ts.audit.fault, fmt.Errorf("%w: %w", ErrNeedless, why))
	}
	ts.ended = true
	for _, t := range ts.all {
		t.stop()
	}
	ts.attempt = nil
	wait := 10*time.Millisecond + ts.upTo(3*time.Second)
	if ts.calm && ts.now.After(ts.quietAt) {
		// A flow that keeps failing backs off. Without that, its own old pulls could take its messages for ever.
		wait += pullLifetime
	}
	ts.startAfter(wait)
}

// signal wakes one task, now or at its next wait.
type signal struct {
	raised bool
	wake   func()
}

func (s *signal) raise() {
	s.raised = true
	if s.wake != nil {
		s.wake()
	}
}

// waitFor waits for a signal, but not beyond a deadline.
func (ts *tasks) waitFor(s *signal, deadline time.Time) (err error) {
	if !s.raised {
		err = ts.await(func(wake func()) {
			s.wake = wake
			ts.at(deadline, wake)
		})
	}
	s.raised = false
	return err
}
