// Package election runs a function while this process holds a key in a NATS
// KV bucket, and spreads the keys evenly over the processes that want them.
//
// Each process renews one presence key in the bucket, and that lease covers
// every key it holds. A holder stops when its own clock says that the lease has
// run out; the others take over only after they have seen, in the bucket's
// order, a whole lease pass without a sign of it. So no clocks need agree, and
// the bucket may have any TTL or none. The keys themselves are created, renewed
// and deleted at their revision, as Choria Stream Replicator does, and its
// nodes can share a bucket with these. A key that anyone but its holder removes
// is not taken until that holder must have stopped.
//
// No lease stops a frozen process or bytes already sent: work that must never
// overlap its successor's has to be fenced where it writes.
package election

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/internal/base/wake"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// DefaultBucket is the bucket that Choria Stream Replicator uses.
	DefaultBucket = "CHORIA_LEADER_ELECTION"
	// DefaultLease leaves a successor a second to start within three of a crash.
	DefaultLease = 2 * time.Second
	// MinLease is the shortest lease that may be asked for.
	MinLease = 100 * time.Millisecond
)

// ErrLost is the cause that ends work's context when it has to stop at once.
var ErrLost = errors.New("the election lease is lost")

// Options configure an [Elector]. The zero value is usable.
type Options struct {
	// Bucket is created when it is missing. Empty means [DefaultBucket].
	Bucket string
	// Lease is how long a holder may go unheard. Zero means [DefaultLease].
	Lease time.Duration
	// Host is the value of the keys held. Empty means the machine's host name.
	Host string
	// Site labels the metrics. Its [HeartbeatKey] is left out of the spread.
	Site string
	// Logger is silent when nil.
	Logger *slog.Logger
	// Metrics exports nothing when nil. Electors that are given the same one share its collectors.
	Metrics prometheus.Registerer
}

// Elector campaigns for any number of keys in one bucket.
type Elector struct {
	nc      *natsconn.Reconnecting
	opts    Options
	id      string // tells this process from others on the host
	started time.Time
	log     *slog.Logger
	metrics *metrics
	changed wake.Signal // asks Run to decide again

	mu        sync.Mutex
	view      view
	presence  presence
	campaigns map[string]*campaign
	ordered   []*campaign // by key; nil when it has to be rebuilt
	terms     uint64
	watch     *watch // nil until the bucket has been found
	sweptAt   time.Time
	fault     error
	faultAt   time.Time
}

// New returns an Elector on nc, which should reconnect by itself and carry no
// bulk data that renewals would queue behind.
func New(nc *nats.Conn, opts Options) (*Elector, error) {
	opts.Bucket = cmp.Or(opts.Bucket, DefaultBucket)
	opts.Lease = cmp.Or(opts.Lease, DefaultLease)
	switch {
	case nc == nil:
		return nil, errors.New("an election needs a connection")
	case !bucketName.MatchString(opts.Bucket):
		return nil, fmt.Errorf("election bucket %q: a name has only letters, digits, - and _", opts.Bucket)
	case opts.Lease < MinLease:
		return nil, fmt.Errorf("election lease %v is shorter than %v", opts.Lease, MinLease)
	}
	if opts.Host == "" {
		host, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("name this host for the election: %w", err)
		}
		opts.Host = host
	}
	metrics, err := newMetrics(opts.Metrics)
	if err != nil {
		return nil, fmt.Errorf("register the election's metrics: %w", err)
	}
	id := nuid.Next()
	return &Elector{
		nc:        natsconn.Adopt(nc),
		opts:      opts,
		id:        id,
		started:   time.Now(),
		log:       cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("bucket", opts.Bucket),
		metrics:   metrics,
		changed:   wake.New(),
		view:      newView(id, opts.Lease),
		presence:  presence{lease: opts.Lease},
		campaigns: map[string]*campaign{},
	}, nil
}

// Lead campaigns for key until ctx ends, and calls work each time this process
// wins it. It needs [Elector.Run] to be running.
//
// When the lease is lost, work's context ends with the cause [ErrLost] and work
// must stop at once. With any other cause (ctx has ended, or the key is moving
// to a process with fewer) work may drain: the key is held until it returns.
//
// Work that returns unasked gives the key up. For 15 s, and up to 4 min if that
// keeps happening, this process then takes it again only if no other does.
//
// Calls for one key take turns.
func (e *Elector) Lead(ctx context.Context, key string, work func(ctx context.Context)) {
	c := e.enter(ctx, escape(key))
	if c == nil {
		return
	}
	defer e.leave(c)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case t := <-c.won:
			if t.work.Err() == nil {
				work(t.work)
			}
			e.finish(c, t)
		}
	}
}

// Tenure returns, for the context that Lead gave to work, one that goes on while
// work drains and ends when the key is lost. Any other context yields one that never ends.
func Tenure(ctx context.Context) context.Context {
	if held, ok := ctx.Value(tenureKey{}).(context.Context); ok {
		return held
	}
	return context.WithoutCancel(ctx)
}

// Leader returns the host that held key when last seen, or "" if none did.
func (e *Elector) Leader(key string) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	if entry := e.view.entries[escape(key)]; entry != nil && !e.view.vacant(entry) {
		return entry.host
	}
	return ""
}

// Contested reports whether another process would take key if work here gave it
// up. One that has itself given the key up in the last 15 s does not count.
func (e *Elector) Contested(key string) bool {
	digest, now := digestOf(escape(key)), time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.view.peers {
		if p.responsive(now) && (p.wants[digest] || p.spare[digest]) {
			return true
		}
	}
	return false
}

// Err says why the bucket cannot be used now, or is nil.
func (e *Elector) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.fault
}

// report records a fault, and logs the first of a series.
func (e *Elector) report(err error, now time.Time) {
	if e.fault == nil {
		e.log.Warn("the election bucket is unusable; retrying", "error", err)
	}
	e.fault, e.faultAt = fmt.Errorf("election bucket %s: %w", e.opts.Bucket, err), now
}
