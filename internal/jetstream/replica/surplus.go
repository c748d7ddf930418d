package replica

import (
	"context"
	"iter"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
)

const (
	// A server lists a stream's gaps in one reply, of about 8 bytes for each. That is quicker
	// than reading its headers while there are up to gapsPerMessage for each message.
	maxListedGaps  = 2 << 20
	gapsPerMessage = 16
	// fewGaps are listed sooner than anything else could be asked.
	fewGaps = 4096
	// maxSurplus bounds the memory of one search.
	maxSurplus = 1 << 20
)

// findSurplus gives, in order, sequences of messages that the replica holds and the source has removed.
// It gives them all if there are fewer than maxSurplus.
func (r *Remover) findSurplus(ctx context.Context, v View) ([]uint64, error) {
	gaps := uint64(v.Source.State.NumDeleted)
	if gaps > fewGaps && (gaps > maxListedGaps || gaps > gapsPerMessage*v.Source.State.Msgs) {
		return r.scanForSurplus(ctx, v)
	}
	source, err := r.Source.Deleted(ctx)
	if err != nil {
		return nil, err
	}
	replica, err := r.Replica.Deleted(ctx)
	if err != nil {
		return nil, err
	}
	if !source.Created.Equal(v.Source.Created) || !addsUp(&source.State) || !addsUp(&replica.State) {
		return r.scanForSurplus(ctx, v)
	}
	return surplusByGaps(&source.State, &replica.State), nil
}

// addsUp reports whether a stream's list of gaps agrees with its count of messages.
func addsUp(state *js.StreamState) bool {
	return state.Msgs == 0 || state.Msgs+uint64(len(state.Deleted)) == state.LastSeq+1-state.FirstSeq
}

func surplusByGaps(source, replica *js.StreamState) (surplus []uint64) {
	for _, seq := range source.Deleted {
		_, isGap := slices.BinarySearch(replica.Deleted, seq)
		if !isGap && replica.Msgs > 0 && seq >= replica.FirstSeq && seq <= replica.LastSeq && len(surplus) < maxSurplus {
			surplus = append(surplus, seq)
		}
	}
	return surplus
}

// scanForSurplus reads the headers of both streams side by side.
func (r *Remover) scanForSurplus(ctx context.Context, v View) (surplus []uint64, err error) {
	span := connector.Range{From: v.Replica.State.FirstSeq, HeadersOnly: true, Ahead: scanAhead}
	last := v.Replica.State.LastSeq
	nextOriginal, stop := iter.Pull2(sequences(ctx, r.sourceLog(v), span, last))
	defer stop()

	var original uint64
	for held, err := range sequences(ctx, r.replicaLog(v), span, last) {
		for err == nil && original < held {
			var more bool
			original, err, more = nextOriginal()
			if !more {
				original = open
			}
		}
		if err != nil {
			return nil, err
		}
		if original > held {
			surplus = append(surplus, held)
		}
		if len(surplus) == maxSurplus {
			break
		}
	}
	return surplus, nil
}

// scanAhead is how far each of the two scans reads ahead.
const scanAhead = 16 << 20

func sequences(ctx context.Context, log connector.Log, span connector.Range, last uint64) iter.Seq2[uint64, error] {
	return func(yield func(uint64, error) bool) {
		for m, err := range streamlog.Messages(ctx, log, span, last) {
			if err != nil {
				yield(0, err)
			} else if !yield(m.Position.Seq, nil) {
				return
			}
		}
	}
}
