package fill

import (
	"bytes"
	"context"

	"github.com/klauspost/compress/s2"
	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/snapshot"
)

const (
	// From this size on, a consumer costs a server no more than a snapshot does.
	largeMessage = 2 << 10
	// A sample has up to maxSamples messages, and about sampleBytes.
	maxSamples  = 16
	sampleBytes = 2 << 20
)

// isFasterByScan reports whether a stream is of many large messages that do not compress.
// A snapshot then saves nothing, and its window is too small for a long link.
func isFasterByScan(ctx context.Context, stream jsapi.Stream, info *js.StreamInfo) bool {
	state := &info.State
	average := averageSize(state)
	if info.Config.Retention != js.LimitsPolicy || state.Bytes < 4*snapshot.MaxWindow || average < largeMessage {
		return false
	}
	bodies := make([][]byte, min(maxSamples, sampleBytes/average+1))
	step := (state.LastSeq - state.FirstSeq) / uint64(len(bodies))
	var gets errgroup.Group
	for i := range bodies {
		gets.Go(func() error {
			m, err := stream.Next(ctx, "", state.FirstSeq+uint64(i)*step)
			if m != nil {
				bodies[i] = append(m.RawHeader, m.Data...)
			}
			return err
		})
	}
	if gets.Wait() != nil {
		return false
	}
	sample := bytes.Join(bodies, nil)
	return len(sample) > 0 && !isWorthIt(len(s2.Encode(nil, sample)), len(sample))
}

func averageSize(state *js.StreamState) uint64 { return state.Bytes / max(state.Msgs, 1) }
