package demo

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// compare waits for the target to catch up, and returns how many messages the streams have if they match.
// Both began empty and the flow is the target's only writer, so a copy has its original's sequence.
func compare(ctx context.Context, source, target *site, name string) (uint64, error) {
	original, copied := jsapi.Stream{Conn: source.conn, Name: name}, jsapi.Stream{Conn: target.conn, Name: name}
	info, err := original.Info(ctx)
	if err != nil {
		return 0, err
	}
	last := info.State.LastSeq
	reached, err := catchUp(ctx, copied, last)
	if err != nil {
		return 0, fmt.Errorf("the target has %d of %d messages: %w", reached, last, err)
	}
	// Asked again, because the user may be publishing too.
	if info, err = original.Info(ctx); err != nil {
		return 0, err
	}
	if reached > info.State.LastSeq {
		return 0, fmt.Errorf("the streams differ: the target has %d messages, and the source %d", reached, info.State.LastSeq)
	}

	want, err := digest(ctx, original, last)
	if err != nil {
		return 0, err
	}
	got, err := digest(ctx, copied, last)
	if err != nil {
		return 0, err
	}
	if got != want {
		return 0, fmt.Errorf("the streams differ in the subjects, bodies or order of their %d messages", last)
	}
	return last, nil
}

// catchUp waits for the stream to reach a sequence, and returns where it stands.
func catchUp(ctx context.Context, stream jsapi.Stream, sequence uint64) (reached uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		// The flow may have yet to create it.
		if info, err := stream.Info(ctx); err == nil {
			reached = info.State.LastSeq
			if reached >= sequence {
				return reached, nil
			}
		}
		if err := backoff.Sleep(ctx, 10*time.Millisecond); err != nil {
			return reached, err
		}
	}
}

func digest(ctx context.Context, stream jsapi.Stream, last uint64) (string, error) {
	hash := sha256.New()
	err := streamread.Scan(ctx, stream, jetstream.LimitsPolicy, connector.Range{}, last, func(m *connector.Message) error {
		_, err := fmt.Fprintf(hash, "%s %d %s", m.Subject, len(m.Data), m.Data)
		return err
	})
	return string(hash.Sum(nil)), err
}
