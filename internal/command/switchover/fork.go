package switchover

import (
	"context"
	"fmt"
	"iter"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// opened is a stream as it was when it was described.
type opened struct {
	jsapi.Stream
	info *jsapi.Described
}

// messages gives those from one sequence to the stream's end. Each is valid until the next.
func (o opened) messages(ctx context.Context, from uint64) iter.Seq2[*connector.Message, error] {
	const ahead = 8 << 20
	return streamlog.Messages(ctx, streamlog.On(o.Stream, o.info.StreamInfo), connector.Range{From: from, Ahead: ahead}, o.info.State.LastSeq)
}

// fork is where an old primary's history parts from that of the stream which took its place.
type fork struct {
	// shared is the last sequence at which both hold the same message, before any at which they differ.
	shared uint64
	// after counts the old stream's messages after that.
	after uint64
	// doubtful counts those of them that the other stream may have had too, and has since removed.
	doubtful uint64
}

// findFork reads both streams side by side. A search from the end would be quicker,
// but two publishers may have stored the same bytes under one sequence after the streams had parted.
func findFork(ctx context.Context, old, successor opened) (fork, error) {
	var f fork
	nextOther, stop := iter.Pull2(successor.messages(ctx, old.info.State.FirstSeq))
	defer stop()
	other, otherErr, _ := nextOther()

	hasParted := false
	for m, err := range old.messages(ctx, old.info.State.FirstSeq) {
		if err != nil {
			return f, fmt.Errorf("reading stream %s: %w", old.Name, err)
		}
		seq := m.Position.Seq
		for !hasParted && other != nil && other.Position.Seq < seq {
			other, otherErr, _ = nextOther()
		}
		if otherErr != nil {
			return f, fmt.Errorf("reading the other cluster's stream %s: %w", successor.Name, otherErr)
		}

		inBoth := other != nil && other.Position.Seq == seq
		switch {
		case m.Subject == replica.GapSubject:
		case hasParted, seq > successor.info.State.LastSeq:
			f.after++
		case !inBoth:
			f.after++
			f.doubtful++
		case areOne(&old.info.Config, m, other):
			f = fork{shared: seq}
		default:
			hasParted = true
			f.after++
		}
	}
	return f, nil
}

// areOne reports whether one message is a copy of the other, which has the same sequence.
// Equal increments of a counter are common, and give equal bytes. But a counter's replica is always filled whole, so its copies have their originals' times.
func areOne(cfg *js.StreamConfig, a, b *connector.Message) bool {
	return replica.Same(a, b) && (!cfg.AllowMsgCounter || a.Time.Equal(b.Time))
}
