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
		if len(behind) == 0 && mayReplayCopies(info.StreamInfo) {
			return p.compactLog(ctx)
		}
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

// mayReplayCopies reports whether a server that restarted would be given copies from the Raft log, having lost its own.
func mayReplayCopies(info *js.StreamInfo) bool {
	const compactedAfter = 3 * time.Minute // by the servers' own timer
	return info.Config.Storage == js.MemoryStorage && info.Config.Replicas > 1 && info.TimeStamp.Sub(info.State.LastTime) < compactedAfter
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

// LeaveBehind gives up the servers that are behind, by lowering the replica's number of replicas. It shuts the replica anew.
func (p *Promotion) LeaveBehind(ctx context.Context, behind *BehindError) error {
	info, err := p.claim.Inspect(ctx)
	if err != nil {
		return err
	}
	if err := p.take(ctx, Promoting, nil, max(info.Config.Replicas-len(behind.Servers), 1)); err != nil {
		return err
	}
	if err := p.compactLog(ctx); err != nil {
		return err
	}
	return p.AwaitPeers(ctx)
}

// compactLog keeps a server that lacks the copies from being given the Raft log, which has the private subjects.
// No call asks for that, but a server compacts a log that has grown by 8 MiB. Purges of a long subject fill it, and remove nothing.
func (p *Promotion) compactLog(ctx context.Context) error {
	const compactsAbove, longest = 8 << 20, 512 << 10
	nothing := GapSubject + "." + strings.Repeat("_", min(longest, int(p.api.Conn.MaxPayload())/2))
	for logged := 0; logged <= compactsAbove+len(nothing); logged += len(nothing) {
		if _, err := p.remover().purge(ctx, nothing, open); err != nil {
			return fmt.Errorf("compacting its Raft log: %w", err)
		}
	}
	return nil
}
