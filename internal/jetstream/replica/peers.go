package replica

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

// Each server of a cluster takes the private prefix off a subject when it stores the message.
// One that stored a copy only after the promotion would keep the prefix for good.

const (
	// heardWithin is two of the heartbeats on which a follower learns what it may store.
	heardWithin = 2 * time.Second
	// peerTimeout is how long a server that is behind may come no closer.
	peerTimeout  = 10 * time.Second
	peerInterval = 100 * time.Millisecond
)

// BehindError names the servers that have not stored all of a replica.
type BehindError struct{ Servers []string }

func (e *BehindError) Error() string {
	return fmt.Sprintf("its copy on %s is not up to date, and would get wrong subjects", strings.Join(e.Servers, " and "))
}

// AwaitPeers waits until each of the replica's servers has all of it, for as long as they come closer.
// The error is a [*BehindError] if some do not.
func (p *Promotion) AwaitPeers(ctx context.Context) error {
	var least uint64
	for moved := time.Now(); ; {
		info, err := p.claim.Inspect(ctx)
		if err != nil {
			return err
		}
		behind, lag := peersBehind(info.StreamInfo)
		if len(behind) == 0 {
			return nil
		}
		if lag != least {
			least, moved = lag, time.Now()
		}
		if time.Since(moved) > peerTimeout {
			return &BehindError{behind}
		}
		if err := backoff.Sleep(ctx, peerInterval); err != nil {
			return err
		}
	}
}

func peersBehind(info *js.StreamInfo) (names []string, lag uint64) {
	if info.Cluster == nil {
		return nil, 0
	}
	for _, peer := range info.Cluster.Replicas {
		if !peer.Current || peer.Offline || peer.Lag > 0 || peer.Active > heardWithin {
			names, lag = append(names, peer.Name), lag+peer.Lag
		}
	}
	slices.Sort(names)
	return names, lag
}

// KeepOnlyLeader gives up the replica's other servers, and shuts it anew. Dropping only those that are behind would not do: the others'
// Raft log has the private subjects, and a server that came back could still be given it. A lone copy has no log.
func (p *Promotion) KeepOnlyLeader(ctx context.Context) error {
	if err := p.take(ctx, Promoting, nil, 1); err != nil {
		return err
	}
	for began := time.Now(); ; {
		info, err := p.claim.Inspect(ctx)
		switch {
		case err != nil:
			return err
		case info.Cluster == nil || len(info.Cluster.Replicas) == 0:
			return nil
		case time.Since(began) > peerTimeout:
			return fmt.Errorf("the cluster has not lowered its number of replicas within %v", peerTimeout)
		}
		if err := backoff.Sleep(ctx, peerInterval); err != nil {
			return err
		}
	}
}
