package natsconn

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	writeBufferSize = 256 << 10
	// silentSeconds is how long a link may stand still before it counts as lost.
	silentSeconds = 12
)

// Conn is a shared connection that never reconnects: once it is lost, its users
// start over with another. Give it back with Release, not Close.
type Conn struct {
	*nats.Conn

	where   string
	api     apiPrefix
	socket  *socket
	log     *slog.Logger
	release func()
	// renew asks the pool for the same endpoint's connection.
	renew func(context.Context) (*Conn, error)
	// redial makes another connection to the same server.
	redial      func(context.Context) (*Conn, error)
	lineLimit   lineLimit
	spareFrames bufferPool

	// life ends when the connection is lost, with the reason as its cause.
	life context.Context
	end  context.CancelCauseFunc
	// closed is closed by the last of nats.go's callbacks.
	closed chan struct{}
	// still says that the link did not move in the last second.
	still atomic.Bool

	mu sync.Mutex
	// replySubject is like those on which nats.go awaits the answers to requests.
	replySubject string
	listeners    map[*func(*DeniedError)]struct{}
	extraAsks    int
	// refused has the subjects that the user may not subscribe to.
	refused map[string]bool
}

// handshake logs in over an open socket, which it closes if it fails or ctx ends first.
func handshake(ctx context.Context, opts nats.Options, link *socket, where string, log *slog.Logger) (*Conn, error) {
	c := &Conn{
		where: where, api: link.api, socket: link, log: log,
		closed: make(chan struct{}), listeners: map[*func(*DeniedError)]struct{}{},
	}
	c.life, c.end = context.WithCancelCause(context.WithoutCancel(ctx))

	opts.CustomDialer = link
	opts.AllowReconnect = false
	opts.WriteBufferSize = writeBufferSize
	// Only watch judges the link: a pong or a write may wait long behind a backlog.
	opts.MaxPingsOut = math.MaxInt32
	opts.FlusherTimeout = 0
	opts.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { c.heard(err) }
	opts.ClosedCB = func(nc *nats.Conn) {
		c.Abort(fmt.Errorf("connection closed: %w", cmp.Or(nc.LastError(), nats.ErrConnectionClosed)))
		close(c.closed)
	}

	defer context.AfterFunc(ctx, func() { c.Abort(context.Cause(ctx)) })()
	nc, err := opts.Connect()
	if err != nil {
		c.Abort(err)
		return nil, c.Err()
	}
	c.Conn = nc
	replySubject := nc.NewRespInbox()
	c.mu.Lock()
	c.replySubject = replySubject
	c.mu.Unlock()
	return c, nil
}

// watch aborts the connection once the link has stood still, or unused says
// that nobody needs it. It returns when the connection has ended.
func (c *Conn) watch(unused func() bool) {
	// Ticks are counted, not time, so that a frozen process does not blame the link.
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for silent := 0; ; {
		select {
		case <-c.Lost():
			c.awaitClosed()
			return
		case <-tick.C:
		}
		silent++
		if c.socket.link.moved.Swap(false) {
			silent = 0
		}
		c.still.Store(silent > 0)
		if silent >= silentSeconds {
			c.Abort(fmt.Errorf("nothing has arrived for %d s", silentSeconds))
		} else if unused() {
			c.Abort(errors.New("closed while unused"))
		}
	}
}

// awaitClosed ends nats.go's goroutines, once the connection is lost.
func (c *Conn) awaitClosed() {
	c.Close()
	<-c.closed
}

// heard takes the errors that nats.go would otherwise print.
func (c *Conn) heard(err error) {
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		c.denied(parseDenial(err, c.api))
	case refusesLogin(err):
		c.Abort(err)
	case errors.Is(err, nats.ErrSlowConsumer), errors.Is(err, nats.ErrMaxSubscriptionsExceeded):
		c.log.Warn("NATS connection reports a fault", "url", c.where, "error", err)
	default:
		// The rest end the connection, and its users report that.
		c.log.Debug("NATS connection reports a fault", "url", c.where, "error", err)
	}
}

// Release gives the connection back. Call it once for each [Pool.Get].
func (c *Conn) Release() { c.release() }

// Renew is [Pool.Get] for the endpoint of a connection that is lost.
func (c *Conn) Renew(ctx context.Context) (*Conn, error) {
	if c.renew == nil {
		return nil, c.Err()
	}
	return c.renew(ctx)
}

// Lost is closed when the connection has ended.
func (c *Conn) Lost() <-chan struct{} { return c.life.Done() }

// Err is nil until the connection is lost. Then it says why, and wraps
// [connector.ErrUnreachable] or [connector.ErrLogin].
func (c *Conn) Err() error { return context.Cause(c.life) }

// Abort ends the connection, for all its users. It does not take nats.go's
// lock, so it frees a call that is stuck in a write.
func (c *Conn) Abort(cause error) {
	c.end(classify(c.where, cmp.Or(cause, nats.ErrConnectionClosed)))
	if c.socket != nil { // one from [Reconnecting.Current] has none of its own
		_ = c.socket.Close()
	}
}

// DefaultInboxPrefix is that of a connection whose URL gives none.
const DefaultInboxPrefix = "_INBOX"

// InboxPrefix starts the subjects that the user may subscribe to for answers.
func (c *Conn) InboxPrefix() string { return cmp.Or(c.Opts.InboxPrefix, DefaultInboxPrefix) }

// Inbox returns a new prefix for reply subjects. It is short, since a reply
// subject travels with every message.
func (c *Conn) Inbox() string {
	var id [6]byte
	_, _ = rand.Read(id[:]) // it never fails
	return c.InboxPrefix() + "." + base64.RawURLEncoding.EncodeToString(id[:])
}
