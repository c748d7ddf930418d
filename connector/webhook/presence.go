package webhook

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// A 404 may mean that a document is missing, or that the whole endpoint is, as
// behind a proxy that has lost its route. So it is believed only if the endpoint
// then accepts another request, and after that gives the 404 again.

const (
	// A few probes are kept, since each is of no use once its key has changed.
	maxProbes = 8
	// probeRenewal is how often a newer probe takes the place of the oldest.
	probeRenewal = time.Second
	// largeProbe is the size from which a body is kept only for want of any other.
	largeProbe = 64 << 10
	// othersWait is the longest that a 404 waits for other traffic to spare it a probe.
	othersWait = 100 * time.Millisecond
)

// presence is what one writer's workers know of whether the endpoint is there.
type presence struct {
	// requests numbers the requests as they begin, and accepted is the highest that showed the endpoint.
	requests, accepted atomic.Uint64

	// mu is held while a probe is sent, so that it cannot overtake a change to its key.
	mu sync.Mutex
	// probes are stored messages that are still the newest of their keys, oldest first.
	probes  []*lanes.Item
	renewed time.Time
}

func (p *presence) noteAccepted(request uint64) {
	for known := p.accepted.Load(); known < request && !p.accepted.CompareAndSwap(known, request); {
		known = p.accepted.Load()
	}
}

// keep may take a copy of a stored item as a probe.
func (p *presence) keep(item *lanes.Item) {
	p.mu.Lock()
	defer p.mu.Unlock()
	full := len(p.probes) == maxProbes
	if item.Op != connector.Put || len(p.probes) > 0 && len(item.Data) > largeProbe || full && time.Since(p.renewed) < probeRenewal {
		return
	}
	if full {
		p.probes = slices.Delete(p.probes, 0, 1)
	}
	p.probes, p.renewed = append(p.probes, item.Clone()), time.Now()
}

// forget drops the probes of a key that is about to change.
func (p *presence) forget(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.probes = slices.DeleteFunc(p.probes, func(probe *lanes.Item) bool { return probe.Lane == key })
}

// endpointIsThere reports whether the endpoint shows that it works, after it took that long to give item a 404.
func (s *sender) endpointIsThere(ctx context.Context, item *lanes.Item, took time.Duration) bool {
	p := s.presence
	missedAt := p.requests.Load()
	if s.settings.Concurrency > 1 && backoff.Sleep(ctx, min(2*took, othersWait)) != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.accepted.Load() > missedAt:
		return true
	case len(p.probes) > 0:
		last := len(p.probes) - 1
		probe := p.probes[last]
		if s.accepts(ctx, probe) {
			return true
		}
		// Another goes next, in case the endpoint has come to refuse this one.
		p.probes = slices.Insert(p.probes[:last], 0, probe)
		return false
	case item.NextPut != nil:
		return s.accepts(ctx, item.NextPut)
	}
	number := p.requests.Add(1)
	if reply, err := s.head(ctx); err != nil || !showsPresence(reply) {
		return false
	}
	p.noteAccepted(number)
	return true
}

// accepts sends a message only to learn whether the endpoint takes it.
func (s *sender) accepts(ctx context.Context, probe *lanes.Item) bool {
	err := s.exchange(ctx, probe)
	reply, replied := errors.AsType[refusal](err)
	// A conflict is how some endpoints answer a repeat.
	return err == nil || replied && reply.Code == http.StatusConflict
}

// showsPresence reports whether the reply to a HEAD is from an endpoint that is there, whether or not it knows HEAD.
func showsPresence(reply refusal) bool {
	return reply.Code/100 == 2 || reply.Code == http.StatusMethodNotAllowed || reply.Code == http.StatusNotImplemented
}

func isMissing(status int) bool { return status == http.StatusNotFound || status == http.StatusGone }
