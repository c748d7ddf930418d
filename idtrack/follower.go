package idtrack

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	// answerTimeout is how long a node that is about to lead waits for a peer that is frozen or far away.
	answerTimeout = 400 * time.Millisecond
	// otherPeersTimeout is how much longer it waits once one peer has said that it has nothing better.
	otherPeersTimeout = 50 * time.Millisecond
	// frameTimeout is how long it waits for each further frame.
	frameTimeout = 2 * time.Second
	// standbyTimeout takes the place of all three where nothing is waiting to be copied.
	standbyTimeout = 30 * time.Second
	// staleAfter is the silence, longer than a usual lease, after which rounds may have been missed.
	staleAfter = 30 * time.Second

	// framesPerAck bounds what a server must hold for a slow peer to 4 MiB.
	framesPerAck = 16
	maxServing   = 4
)

var errNoTable = errors.New("no peer sent a table")

// follower is the side of gossip that takes rounds and tables from peers, and serves this node's table.
type follower struct {
	*Gossip
	asks    *listener
	round   assembly
	behind  bool // it has seen a round that it could not apply
	retryAt time.Time
	misses  int
	serving errgroup.Group
}

func (f *follower) run(ctx context.Context) error {
	rounds, err := f.listen(ctx, f.rounds)
	if err != nil {
		return err
	}
	defer rounds.close()
	if f.asks, err = f.listen(ctx, f.fetches); err != nil {
		return err
	}
	defer func() { f.asks.close() }()
	f.serving.SetLimit(maxServing)
	defer f.serving.Wait() //nolint:errcheck // serve returns none

	for {
		select {
		case msg := <-rounds.messages:
			f.hearRound(msg)
			if f.behind && time.Now().After(f.retryAt) {
				if done := f.fetchAsStandby(ctx); done != nil {
					f.catchUp(ctx, rounds, done)
				}
			}
		case ask := <-f.asks.messages:
			f.serving.TryGo(func() error { f.serve(ctx, ask); return nil })
		case done := <-f.catchUps:
			f.catchUp(ctx, rounds, done)
		case <-ctx.Done():
			return nil
		}
	}
}

func (f *follower) hearRound(msg *nats.Msg) {
	leading, at := f.role()
	frame, err := decodeFrame(msg.Data)
	if leading || err != nil || frame.to.term == at.term && frame.to.round <= at.round {
		return
	}
	if frame.part == 0 {
		f.round = assembly{}
	}
	f.noteFrame()
	if frame.from != at || at == (position{}) || !f.round.add(frame) {
		f.behind = true
	} else if frame.last {
		f.behind = f.apply(&f.round, false) != nil
	}
}

func (f *follower) noteFrame() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heardAt = time.Now()
}

// apply merges a complete assembly into the table, and empties it.
func (f *follower) apply(a *assembly, whole bool) error {
	state, entries, err := decodeState(a.data)
	to := a.first.to
	*a = (assembly{})
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.leading {
		f.table.merge(state, whole)
		f.at, f.heardAt = to, time.Now()
		f.Heard(entries)
	}
	return nil
}

// catchUp makes the table as good as it can quickly be, and closes done.
func (f *follower) catchUp(ctx context.Context, rounds *listener, done chan struct{}) {
	defer close(done)
	for waiting, _, _ := rounds.sub.Pending(); waiting > 0; waiting-- {
		select {
		case msg := <-rounds.messages:
			f.hearRound(msg)
		case <-time.After(time.Millisecond):
			waiting = 0 // the count includes one that was just handed over
		}
	}
	if _, at := f.role(); at != (position{}) && !f.behind && f.silence() < staleAfter {
		return
	}
	// At start-up, the election's connection may be up a moment before this one.
	for start := time.Now(); !f.Conn.IsConnected() && time.Since(start) < answerTimeout; {
		if backoff.Sleep(ctx, 5*time.Millisecond) != nil {
			return
		}
	}
	if err := f.fetch(ctx, answerTimeout, frameTimeout); err != nil {
		f.Logger.Debug("leading with this node's own table of senders", "reason", err)
	}
	f.behind = false
}

// fetchAsStandby is patient, until this node is to lead: then it returns that request.
func (f *follower) fetchAsStandby(ctx context.Context) (catchUp chan struct{}) {
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case catchUp = <-f.catchUps:
			stop()
		case <-ctx.Done():
		}
	})
	if err := f.fetch(ctx, frameTimeout, standbyTimeout); err != nil && ctx.Err() == nil {
		f.retryAt = time.Now().Add(backoff.Policy{Initial: roundInterval, Max: standbyTimeout}.Delay(f.misses))
		f.misses++
		if f.misses > 1 {
			f.Logger.Warn("cannot fetch the table of senders from the leader", "subject", f.fetches, "error", err)
		}
	}
	stop()
	watching.Wait()
	return catchUp
}

// fetch asks peers for a table more recent than this node's, and merges the first that comes.
func (f *follower) fetch(ctx context.Context, forAnswer, forFrame time.Duration) error {
	// While this node does not listen itself, the server says at once if nobody else does.
	f.asks.close()
	defer func(ctx context.Context) {
		if asks, err := f.listen(ctx, f.fetches); err == nil {
			f.asks = asks
		}
	}(context.WithoutCancel(ctx))

	inbox, err := f.listen(ctx, f.Conn.NewInbox())
	if err != nil {
		return err
	}
	defer inbox.close()
	if err := f.Conn.PublishRequest(f.fetches, inbox.sub.Subject, appendNumbers(nil, uint64(f.table.Stats().recency()))); err != nil {
		return err
	}
	var table assembly
	for limit := time.NewTimer(forAnswer); ; {
		select {
		case msg := <-inbox.messages:
			frame, err := decodeFrame(msg.Data)
			if err != nil || !table.add(frame) {
				switch {
				case table.tooLarge:
					return errTooLarge
				case table.parts > 0: // another peer's answer
				case msg.Header.Get("Status") != "":
					return errNoTable
				case forFrame < standbyTimeout:
					limit.Reset(otherPeersTimeout)
				}
				continue
			}
			f.noteFrame()
			limit.Reset(forFrame)
			if msg.Reply != "" {
				_ = msg.Respond(nil) // without it the frames stop, and the limit passes
			}
			if frame.last {
				f.behind, f.misses = false, 0
				return f.apply(&table, true)
			}
		case <-limit.C:
			return errNoTable
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// serve sends the table to a peer, if this node leads or knows more. If not, it sends an empty answer.
func (g *Gossip) serve(ctx context.Context, ask *nats.Msg) {
	theirs := (&reader{rest: ask.Data}).time()
	g.mu.Lock()
	// Taken together, the table has all of this round, and the next repeats whatever else it has.
	leading, first, state := g.leading, frame{to: g.at, sender: rand.Uint64()}, g.table.Snapshot()
	led := time.Since(g.heardAt) < frameTimeout
	g.mu.Unlock()
	if !leading && state.recency() <= theirs {
		_ = ask.Respond(nil)
		return
	}
	if !leading && led && backoff.Sleep(ctx, otherPeersTimeout/2) != nil { // the leader's table should come first
		return
	}
	err := encodeState(state, first, g.frameSize(), func(f frame) error {
		if f.last || f.part%framesPerAck != 0 {
			return g.Conn.Publish(ask.Reply, f.encode())
		}
		// A peer that has chosen another's table does not answer the first frame.
		timeout := standbyTimeout
		if f.part == 0 {
			timeout = 2 * frameTimeout
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_, err := g.Conn.RequestWithContext(ctx, ask.Reply, f.encode())
		return err
	})
	if err != nil {
		g.Logger.Debug("the table of senders was not sent to the end", "error", err)
	}
}
