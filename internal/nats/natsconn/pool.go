package natsconn

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

const (
	// attemptSpacing is the least time from a failed attempt on an endpoint to the next.
	attemptSpacing = 100 * time.Millisecond
	// longestRefusal is how long, at most, a refused login stands as the answer without a new attempt.
	longestRefusal = time.Minute
	// unusedLife keeps a connection for a flow that is about to start over.
	unusedLife = 5 * time.Second
)

var errPoolClosed = errors.New("shutting down")

// Pool shares one connection among all users of equal endpoints.
type Pool struct {
	name string
	log  *slog.Logger

	life    context.Context
	end     context.CancelCauseFunc
	running sync.WaitGroup

	mu     sync.Mutex
	routes map[routeKey]*route
}

// routeKey is an endpoint by value.
type routeKey struct {
	url    string
	tls    config.TLS
	choria config.Choria
	server config.Server
	// named is the only server that will do, unless it is "".
	named string
}

func keyOf(e config.Endpoint, named string) routeKey {
	key := routeKey{url: e.URL, server: e.Server, named: named}
	if e.TLS != nil {
		key.tls = *e.TLS
	}
	if e.Choria != nil {
		key.choria = *e.Choria
	}
	return key
}

// route is what the pool knows of one endpoint.
type route struct {
	servers serverMemory
	// The rest is guarded by the pool's lock.
	latest   *attempt
	failedAt time.Time
	// refusedSince is when the present run of refused logins began, or zero.
	refusedSince time.Time
}

// note records how an attempt has ended.
func (r *route) note(err error, now time.Time) {
	if err != nil {
		r.failedAt = now
	}
	// A file that cannot be read is our own fault, and costs the server no login.
	if !errors.Is(err, connector.ErrLogin) || errors.Is(err, errCredentials) {
		r.refusedSince = time.Time{}
	} else if r.refusedSince.IsZero() {
		r.refusedSince = now
	}
}

// refusalStands reports whether it is too soon to offer a refused login again. The wait is half
// as long as the refusals have lasted, so a thousand flows cost a server no more logins than one.
func (r *route) refusalStands(now time.Time) bool {
	wait := min(r.failedAt.Sub(r.refusedSince)/2, longestRefusal)
	return !r.refusedSince.IsZero() && now.Before(r.failedAt.Add(wait))
}

// attempt is one try at connecting, and then the connection's life.
type attempt struct {
	// done is closed once conn or err is set.
	done chan struct{}
	conn *Conn
	err  error

	// The rest is guarded by the pool's lock. Those who wait count as users.
	users    int
	lastUsed time.Time
	retired  bool
}

// NewPool starts nothing. Servers see its connections under name; a nil log is silent.
func NewPool(name string, log *slog.Logger) *Pool {
	p := &Pool{name: name, log: orSilent(log), routes: map[routeKey]*route{}}
	p.life, p.end = context.WithCancelCause(context.Background())
	return p
}

// Get returns the endpoint's connection. If there is none it makes one attempt,
// which concurrent callers share, on each known server in turn. An error wraps
// [connector.ErrLogin] or [connector.ErrUnreachable], unless ctx ended. While a
// login is refused, attempts grow up to a minute apart, and calls between them get the last error.
func (p *Pool) Get(ctx context.Context, e config.Endpoint) (*Conn, error) {
	return p.GetNamed(ctx, e, "")
}

// GetNamed is like Get, for the one of the endpoint's own servers that has a name; "" is any server.
func (p *Pool) GetNamed(ctx context.Context, e config.Endpoint, serverName string) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	a, err := p.join(e, serverName)
	if err != nil {
		return nil, err
	}
	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		p.leave(a)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, classify(address(e), ctx.Err())
		}
		return nil, ctx.Err()
	}
}

// Close ends every connection and attempt at once, and waits for their
// goroutines. What was published and not flushed is dropped.
func (p *Pool) Close() {
	p.mu.Lock()
	p.end(errPoolClosed)
	p.mu.Unlock()
	p.running.Wait()
}

// join counts one more user of the endpoint's live attempt, starting one if need be.
func (p *Pool) join(e config.Endpoint, serverName string) (*attempt, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return nil, classify(address(e), errPoolClosed)
	}
	key := keyOf(e, serverName)
	r := p.routes[key]
	if r == nil {
		r = &route{servers: serverMemory{only: serverName}}
		p.routes[key] = r
	}
	if r.latest == nil || r.latest.over() && !r.refusalStands(time.Now()) {
		a, pause := &attempt{done: make(chan struct{})}, attemptSpacing-time.Since(r.failedAt)
		r.latest = a
		p.running.Go(func() { p.run(e, r, a, pause) })
	}
	r.latest.users++
	return r.latest, nil
}

func (p *Pool) leave(a *attempt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a.users--
	a.lastUsed = time.Now()
}

func (a *attempt) over() bool {
	select {
	case <-a.done:
		return a.retired || a.err != nil || a.conn.Err() != nil
	default:
		return false
	}
}

// run connects, and then watches the connection until it ends.
func (p *Pool) run(e config.Endpoint, r *route, a *attempt, pause time.Duration) {
	if pause > 0 {
		_ = backoff.Sleep(p.life, pause) // if the pool closes, connect fails at once
	}
	a.conn, a.err = r.servers.connect(p.life, e, p.name, p.log)
	p.mu.Lock()
	r.note(a.err, time.Now())
	p.mu.Unlock()
	if a.err != nil {
		close(a.done)
		return
	}
	a.conn.release = func() { p.leave(a) }
	a.conn.renew = func(ctx context.Context) (*Conn, error) { return p.GetNamed(ctx, e, r.servers.only) }
	close(a.done)

	defer context.AfterFunc(p.life, func() { a.conn.Abort(errPoolClosed) })()
	a.conn.watch(func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		a.retired = a.users <= 0 && time.Since(a.lastUsed) >= unusedLife
		return a.retired
	})
}
