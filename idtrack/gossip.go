package idtrack

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// GossipPrefix, a stream's name and a flow's make the subject on which entries are announced.
	GossipPrefix = "choria.stream-replicator.sync."
	// peerPrefix is apart from it, since the old tool takes every message there for an entry.
	peerPrefix = "choria.stream-replicator.table."
	// announcedHeader marks an entry as coming from a node that also sends rounds.
	announcedHeader = "Choria-SR-Rounds"

	roundInterval         = 200 * time.Millisecond
	roundsPerAnnouncement = 5
	maxAnnounced          = 5000 // in each announcement
	// oldToolSweep is how often the old tool looks for silent senders.
	oldToolSweep = 10 * time.Second
	// MaxSkew is how far ahead of this host's clock a time can be, and still be believed.
	MaxSkew = time.Hour
)

func flowTokens(stream, flow string) string {
	if tokens := stream + "." + flow; subjects.Literal(tokens) {
		return tokens
	}
	return subjects.Token(stream) + "." + subjects.Token(flow)
}

// GossipOptions say where a table is shared.
type GossipOptions struct {
	// Conn reconnects by itself, and may be down at any time.
	Conn         *nats.Conn
	Stream, Flow string
	// Elected says that there may be peers. Without them, entries are only announced.
	Elected bool
	Logger  *slog.Logger
	// Heard is told how many entries came from other nodes.
	Heard func(entries int)
}

// Gossip keeps a table equal to the leader's.
//
// The leader sends a round of what has changed five times a second, however
// many messages changed it. A round applies whole, and only to the table that
// the one before left; a node with any other fetches the whole table. Apart from
// that, entries are announced one to a message, at a bounded rate, which is what
// Choria Stream Replicator sends and reads.
type Gossip struct {
	GossipOptions
	table                    *Table
	entries, rounds, fetches string // subjects

	// catchUps and flushes carry channels that are closed when the work is done.
	catchUps, flushes chan chan struct{}
	hurry             wake.Signal

	mu      sync.Mutex
	leading bool
	// at is where the table stands, and from where it stood when this node began to lead.
	at, from position
	// heardAt is when a frame last came from a peer.
	heardAt time.Time
}

// NewGossip starts nothing.
func NewGossip(table *Table, opts GossipOptions) *Gossip {
	tokens := flowTokens(opts.Stream, opts.Flow)
	peers := peerPrefix + tokens
	return &Gossip{
		GossipOptions: opts, table: table,
		entries: GossipPrefix + tokens, rounds: peers + ".round", fetches: peers + ".fetch",
		catchUps: make(chan chan struct{}), flushes: make(chan chan struct{}), hurry: wake.New(),
	}
}

// Run gossips until ctx ends. It fails only if the connection is closed for good.
func (g *Gossip) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	entries, err := g.listen(ctx, g.entries)
	if err != nil {
		return err
	}
	defer entries.close()
	running.Go(func() { g.speak(ctx) })
	running.Go(func() { g.hearEntries(ctx, entries) })
	if g.Elected {
		return (&follower{Gossip: g}).run(ctx)
	}
	<-ctx.Done()
	return nil
}

// Lead makes this node the one that speaks, once a peer has had the chance to send a better table.
func (g *Gossip) Lead(ctx context.Context) error {
	if g.Elected {
		g.awaitCatchUp(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.leading, g.from, g.at = true, g.at, position{term: rand.Uint64() | 1}
	return nil
}

// awaitCatchUp waits for as long as a table is arriving, but not for a connection that is stuck.
func (g *Gossip) awaitCatchUp(ctx context.Context) {
	check := time.NewTicker(frameTimeout)
	defer check.Stop()
	ask, done := g.catchUps, make(chan struct{})
	for {
		select {
		case ask <- done:
			ask = nil
		case <-check.C:
			if g.silence() > frameTimeout {
				return
			}
		case <-done:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (g *Gossip) silence() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.heardAt)
}

// Yield ends leading, after the last changes have reached the server or ctx has ended.
func (g *Gossip) Yield(ctx context.Context) {
	done := make(chan struct{})
	select {
	case g.flushes <- done:
		select {
		case <-done:
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.leading, g.heardAt = false, time.Now()
}

// Hurry sends the next round now.
func (g *Gossip) Hurry() { g.hurry.Raise() }

func (g *Gossip) role() (leading bool, at position) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.leading, g.at
}

func (g *Gossip) hearEntries(ctx context.Context, entries *listener) {
	for {
		select {
		case msg := <-entries.messages:
			g.hearEntry(msg)
		case <-ctx.Done():
			return
		}
	}
}

func (g *Gossip) hearEntry(msg *nats.Msg) {
	leading, at := g.role()
	fromOldTool := msg.Header.Get(announcedHeader) == ""
	if !fromOldTool && (leading || !g.Elected || at != position{}) {
		return // this node's own, or in a round as well
	}
	now := At(time.Now())
	e, err := ParseEntry(msg.Data)
	if err == nil && max(e.Seen, e.Copied) > now.Add(MaxSkew) {
		err = fmt.Errorf("it is dated %v", max(e.Seen, e.Copied).Time())
	}
	if err != nil {
		g.Logger.Debug("passed over a message of gossip", "error", err)
		return
	}
	// The old tool does not gossip its advisories, but has sent those due before its last sweep.
	var judged Time
	if fromOldTool && !leading && g.Elected {
		judged = min(e.Seen, now).Add(-oldToolSweep)
	}
	g.table.hear(e, judged)
	g.Heard(1)
}

// listener is a subscription to select on. Unlike a channel subscription, it bounds its backlog in bytes.
type listener struct {
	sub      *nats.Subscription
	messages chan *nats.Msg
	stop     context.CancelFunc
}

func (g *Gossip) listen(ctx context.Context, subject string) (*listener, error) {
	ctx, stop := context.WithCancel(ctx)
	l := &listener{messages: make(chan *nats.Msg), stop: stop}
	sub, err := g.Conn.Subscribe(subject, func(msg *nats.Msg) {
		select {
		case l.messages <- msg:
		case <-ctx.Done():
		}
	})
	if err != nil {
		stop()
		return nil, fmt.Errorf("subscribe to %s: %w", subject, err)
	}
	l.sub = sub
	return l, nil
}

func (l *listener) close() {
	l.stop()
	_ = l.sub.Unsubscribe() // fails only if it has ended already
}
