package replicator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/broadcast"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// shareInterval is how often a node sends its bulletin.
	shareInterval = 2 * time.Second
	// staleAfter allows for one bulletin that is lost and one that is late.
	staleAfter = 3 * shareInterval
	// forgetNodeAfter is how long a silent node is still shown.
	forgetNodeAfter = 5 * time.Minute
	// rejoinInterval is how often a connection that is down is looked at. That asks no server.
	rejoinInterval = 100 * time.Millisecond
	// deniedInterval is how long a denied subject is left alone, since the server logs each denial.
	deniedInterval = 10 * time.Minute
)

// StatusSubject is where a site's nodes share their status. The $ keeps it out of streams that capture applications' subjects.
func StatusSubject(bucket, site string) string {
	return "$SR.STATUS." + bucket + "." + strings.ReplaceAll(url.QueryEscape(site), ".", "%2E")
}

// board holds the latest bulletin of each other node that elects in one place.
type board struct {
	place ballot
	site  string
	// self is this node's id. Its own bulletins come back, and are ignored.
	self string

	mu     sync.Mutex
	posted map[string]posting // by sender
	// fault is why nothing can be heard now.
	fault error
}

type posting struct {
	at time.Time
	// read decodes the bulletin when it is first wanted.
	read func() (bulletin, error)
}

func newBoard(place ballot, site, self string) *board {
	return &board{place: place, site: site, self: self, posted: map[string]posting{}}
}

// attend listens on nc until ctx ends. Each time that it has joined, it calls
// joined, which returns when ctx ends or the channel is lost.
func (b *board) attend(ctx context.Context, nc *nats.Conn, joined func(*broadcast.Channel)) {
	for {
		channel, err := broadcast.Join(nc, StatusSubject(b.place.bucket, b.site), b.post)
		if err == nil {
			b.setFault(nil)
			joined(channel)
			err = channel.Err()
			channel.Leave()
		}
		b.setFault(err)

		reconnects, began := nc.Stats().Reconnects, time.Now()
		for waiting := true; waiting; {
			if backoff.Sleep(ctx, rejoinInterval) != nil {
				return
			}
			// A server that was restarted may have been given the permission.
			waiting = errors.Is(err, natsconn.ErrDenied) && nc.Stats().Reconnects == reconnects && time.Since(began) < deniedInterval
		}
	}
}

func (b *board) setFault(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fault = err
}

func (b *board) post(sender string, state broadcast.State) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if nodeOf(sender) == b.self || len(state) == 0 {
		delete(b.posted, sender)
		return
	}
	if _, known := b.posted[sender]; !known {
		b.forgetSilent()
	}
	b.posted[sender] = posting{at: time.Now(), read: sync.OnceValues(func() (said bulletin, err error) {
		text, err := state.Bytes()
		if err == nil {
			err = json.Unmarshal(text, &said)
		}
		return said, err
	})}
}

func nodeOf(sender string) string {
	id, _, _ := strings.Cut(sender, ".")
	return id
}

func (b *board) forgetSilent() {
	maps.DeleteFunc(b.posted, func(_ string, p posting) bool { return time.Since(p.at) > forgetNodeAfter })
}

// sightings gives what the other nodes have said, and what keeps them from being heard.
func (b *board) sightings() (seen []sighting, faults []error) {
	b.mu.Lock()
	b.forgetSilent()
	posted, fault := maps.Clone(b.posted), b.fault
	b.mu.Unlock()

	if fault != nil {
		faults = append(faults, fmt.Errorf("cannot get the status of other nodes: %w", fault))
	}
	now := time.Now()
	for sender, p := range posted {
		if said, err := p.read(); err != nil {
			faults = append(faults, fmt.Errorf("a node's status cannot be read: %w", err))
		} else {
			seen = append(seen, sighting{bulletin: said, id: nodeOf(sender), age: now.Sub(p.at)})
		}
	}
	return seen, faults
}
