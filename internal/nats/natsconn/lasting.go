package natsconn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	// firstAttemptWait lets a nearby server be connected by the time Lasting returns.
	firstAttemptWait = 250 * time.Millisecond
	lastingWriteWait = silentSeconds * time.Second
	// closingWriteWait is how long a write may block once the context has ended.
	closingWriteWait = 500 * time.Millisecond
)

var errNotYet = errors.New("not connected yet")

// Lasting returns at once with a connection that keeps trying, also after a
// refused login: fast at first, then backing off to a minute. While it is down a
// publish fails, so nothing stale is sent later. An error means that the URL is
// wrong, or that a Choria token or lone nkey, which fix the identity, cannot be read.
//
// When ctx ends it makes no more attempts, and a stuck server can no longer hold
// up a call. A healthy connection stays usable until the caller closes it.
// Reach JetStream on it through [Adopt], which heeds the URL's domain or api_prefix.
func Lasting(ctx context.Context, e config.Endpoint, name string, log *slog.Logger) (*nats.Conn, error) {
	opts, via, err := clientOptions(e, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address(e), err)
	}
	for _, server := range via.servers {
		opts.Servers = append(opts.Servers, via.clientURL(*server))
	}
	k := &keeper{
		transport: via, ctx: ctx, where: address(e), log: orSilent(log),
		armed: make(chan struct{}), tried: make(chan struct{}),
	}
	opts.CustomDialer = k
	opts.RetryOnFailedConnect = true
	opts.IgnoreAuthErrorAbort = true
	opts.MaxReconnect = -1
	opts.ReconnectBufSize = -1
	opts.MaxPingsOut = int(lastingWriteWait/pingInterval) - 1
	opts.FlusherTimeout = lastingWriteWait
	opts.ReconnectOnFlusherError = true
	opts.CustomReconnectDelayCB = k.delay
	opts.ConnectedCB = k.connected
	opts.ReconnectedCB = k.connected
	opts.ReconnectErrCB = k.failed
	opts.DisconnectedErrCB = k.failed
	opts.AsyncErrorCB = func(nc *nats.Conn, _ *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			k.current.denied(err)
			err = parseDenial(err, k.api)
		}
		k.warn("NATS connection reports a fault", err)
	}

	nc, err := opts.Connect()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.where, err)
	}
	close(k.armed)
	select {
	case <-k.tried:
	case <-ctx.Done():
	case <-time.After(firstAttemptWait):
	}
	return nc, nil
}

// keeper dials for a lasting connection, and logs what becomes of it.
type keeper struct {
	*transport
	ctx   context.Context
	where string
	log   *slog.Logger

	// armed is closed once nats.go connects in the background. Until then it
	// would block its caller, so dials fail.
	armed chan struct{}
	// tried is closed once a real attempt has succeeded or failed.
	tried     chan struct{}
	triedOnce sync.Once
	socket    atomic.Pointer[lastingSocket]
	// refused says that the last attempt ended in a refused login.
	refused atomic.Bool
	// current holds what [Reconnecting.Current] has given out.
	current connSet
	// lastWarning is used only by callbacks, which nats.go runs one at a time.
	lastWarning string
}

func (k *keeper) Dial(_, address string) (net.Conn, error) {
	select {
	case <-k.armed:
	default:
		return nil, errNotYet
	}
	// nats.go leaves the socket of a failed handshake open.
	if earlier := k.socket.Load(); earlier != nil {
		_ = earlier.Close()
	}
	link, err := k.open(k.ctx, address)
	if err != nil {
		return nil, err
	}
	s := &lastingSocket{Conn: link, ending: k.ctx}
	s.unhook = context.AfterFunc(k.ctx, s.hurry)
	k.socket.Store(s)
	return s, nil
}

func (k *keeper) delay(round int) time.Duration {
	if k.socket.Load() == nil && round == 1 {
		<-k.armed
		return 0
	}
	policy := backoff.Policy{Initial: 50 * time.Millisecond, Max: time.Minute}
	if k.refused.Load() {
		policy.Max = 90 * time.Second // over a minute, whatever the jitter takes off
	}
	return policy.Delay(round - 1)
}

func (k *keeper) connected(*nats.Conn) {
	k.socket.Load().established.Store(true)
	if k.lastWarning != "" {
		k.log.Info("connected to NATS", "url", k.where)
	}
	k.lastWarning = ""
	k.triedOnce.Do(func() { close(k.tried) })
}

func (k *keeper) failed(_ *nats.Conn, err error) {
	if err == nil || errors.Is(err, errNotYet) {
		return
	}
	k.refused.Store(refusesLogin(err))
	k.warn("no connection to NATS; trying again", classify(k.where, err))
	k.triedOnce.Do(func() { close(k.tried) })
}

// warn logs a fault, unless it is the same as the last.
func (k *keeper) warn(message string, err error) {
	if k.ctx.Err() == nil && err.Error() != k.lastWarning {
		k.lastWarning = err.Error()
		k.log.Warn(message, "url", k.where, "error", err)
	}
}

// lastingSocket stops waiting for a stuck server once a context has ended.
type lastingSocket struct {
	net.Conn
	ending      context.Context
	unhook      func() bool
	established atomic.Bool
}

// hurry ends a handshake, or the wait of a write, that is under way.
func (s *lastingSocket) hurry() {
	if s.established.Load() {
		_ = s.SetWriteDeadline(time.Time{})
	} else {
		_ = s.Conn.Close()
	}
}

func (s *lastingSocket) SetWriteDeadline(deadline time.Time) error {
	if s.ending.Err() != nil {
		deadline = time.Now().Add(closingWriteWait)
	}
	return s.Conn.SetWriteDeadline(deadline)
}

func (s *lastingSocket) Close() error {
	s.unhook()
	return s.Conn.Close()
}
