package natsconn

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// denialPoll is how often a connection whose error handler is another program's is asked for its last error.
const denialPoll = 50 * time.Millisecond

// Reconnecting gives a connection that reconnects by itself the routing and
// the requests of a [Conn].
type Reconnecting struct {
	*nats.Conn
	api apiPrefix
	// keeper is nil unless the connection is from [Lasting].
	keeper *keeper
}

// Adopt changes nothing in nc, which stays the caller's to close. If nc is from
// [Lasting], calls go to the JetStream that its URL names, and else to its server's own.
func Adopt(nc *nats.Conn) *Reconnecting {
	r := &Reconnecting{Conn: nc}
	if k, ok := nc.Opts.CustomDialer.(*keeper); ok {
		r.api, r.keeper = k.api, k
	}
	return r
}

// Via returns the same connection for the JetStream whose API is under prefix, which ends with a dot.
func (r *Reconnecting) Via(prefix string) *Reconnecting {
	return &Reconnecting{Conn: r.Conn, api: apiPrefix(prefix), keeper: r.keeper}
}

// PublishMsg is [nats.Conn.PublishMsg] for the JetStream that the URL names.
func (r *Reconnecting) PublishMsg(m *nats.Msg) error { return r.Conn.PublishMsg(r.api.routeMsg(m)) }

// Current returns a [Conn] that is lost when the connection next loses its
// server, or an error if it has none now. Give it back with [Conn.Release].
// It has no socket of its own, so it cannot send [Frames] or find the line limit.
func (r *Reconnecting) Current() (*Conn, error) {
	c := &Conn{
		Conn: r.Conn, where: "NATS", api: r.api, log: orSilent(nil),
		replySubject: r.NewRespInbox(), listeners: map[*func(*DeniedError)]struct{}{},
	}
	if r.keeper != nil {
		c.where = r.keeper.where
	}
	outage := r.StatusChanged(nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	if !r.IsConnected() {
		r.RemoveStatusListener(outage)
		return nil, classify(c.where, cmp.Or(r.LastError(), nats.ErrDisconnected))
	}
	c.life, c.end = context.WithCancelCause(context.Background())

	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case <-outage:
			c.Abort(nats.ErrDisconnected)
		case <-c.Lost():
		}
	})
	if r.keeper != nil {
		r.keeper.current.add(c)
	} else {
		denials := WatchDenials(r.Conn)
		watching.Go(func() { c.pollDenials(denials) })
	}
	c.release = func() {
		c.Abort(errors.New("released"))
		if r.keeper != nil {
			r.keeper.current.remove(c)
		}
		watching.Wait()
		r.RemoveStatusListener(outage)
	}
	return c, nil
}

// pollDenials passes violations on until c is lost. Of several between two looks, it sees the last.
func (c *Conn) pollDenials(denials *Denials) {
	tick := time.NewTicker(denialPoll)
	defer tick.Stop()
	for {
		select {
		case <-c.Lost():
			return
		case <-tick.C:
		}
		if err := denials.Next(""); err != nil {
			c.denied(parseDenial(err, c.api))
		}
	}
}

// connSet holds the Conns that share one connection from [Lasting].
type connSet struct {
	mu    sync.Mutex
	conns map[*Conn]struct{}
}

func (s *connSet) add(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil {
		s.conns = map[*Conn]struct{}{}
	}
	s.conns[c] = struct{}{}
}

func (s *connSet) remove(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

// denied tells each of them of a violation.
func (s *connSet) denied(violation error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		c.denied(parseDenial(violation, c.api))
	}
}
