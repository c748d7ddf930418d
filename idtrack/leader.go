package idtrack

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// speak is the side of gossip that sends rounds and entries while this node leads.
func (g *Gossip) speak(ctx context.Context) {
	// All flows speak on one beat, so that a thousand share their writes to the socket.
	untilBeat := func() time.Duration { return time.Until(time.Now().Add(roundInterval).Truncate(roundInterval)) }
	beat, beats := time.NewTimer(untilBeat()), 0
	defer beat.Stop()
	rounds := outlet{subject: g.rounds, denials: natsconn.WatchDenials(g.Conn)}
	entries := outlet{subject: g.entries, denials: natsconn.WatchDenials(g.Conn)}
	for {
		select {
		case <-beat.C:
			g.sendRound(&rounds)
			beats++
			if beats%roundsPerAnnouncement == 0 {
				g.announce(&entries)
			}
			beat.Reset(untilBeat())
		case <-g.hurry:
			g.sendRound(&rounds)
		case done := <-g.flushes:
			g.sendRound(&rounds)
			g.announce(&entries)
			if g.Conn.IsConnected() {
				flush, cancel := context.WithTimeout(ctx, frameTimeout)
				_ = g.Conn.FlushWithContext(flush) // a successor replays what it has missed
				cancel()
			}
			close(done)
		case <-ctx.Done():
			return
		}
	}
}

// outlet rests a subject that the server forbids, since it logs every attempt.
type outlet struct {
	subject string
	denials *natsconn.Denials
	retryAt time.Time
}

func (o *outlet) open() bool {
	if o.denials.Next(o.subject) != nil {
		o.retryAt = time.Now().Add(time.Minute)
	}
	return time.Now().After(o.retryAt)
}

func (g *Gossip) sendRound(rounds *outlet) {
	g.mu.Lock()
	if !g.leading || !g.Elected {
		g.mu.Unlock()
		return
	}
	first := frame{from: g.at}
	if g.at.round == 0 {
		first.from = g.from
	}
	g.at.round++
	first.to = g.at
	changes := g.table.changes()
	g.mu.Unlock()

	if !rounds.open() {
		return
	}
	// A round that is lost costs nothing but a fetch, once peers see the gap.
	err := encodeState(changes, first, g.frameSize(), func(f frame) error { return g.Conn.Publish(g.rounds, f.encode()) })
	if err != nil {
		g.Logger.Debug("a round of gossip was not sent", "error", err)
	}
}

func (g *Gossip) frameSize() int {
	const most, least, head = 256 << 10, 64, 128
	return int(max(min(g.Conn.MaxPayload()-head, most), least))
}

func (g *Gossip) announce(entries *outlet) {
	if leading, _ := g.role(); !leading || !g.Conn.IsConnected() || !entries.open() {
		return
	}
	msg := nats.Msg{Subject: g.entries, Header: nats.Header{announcedHeader: {"1"}}}
	for _, e := range g.table.unannounced(maxAnnounced) {
		msg.Data = e.AppendJSON(msg.Data[:0])
		_ = g.Conn.PublishMsg(&msg) // the sender's next message announces it again
	}
}
