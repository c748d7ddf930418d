package election

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	maxReplicas = 3
	// requiredMaxBytes is the bucket's size in an account that demands a limit of each stream, and does not show its own.
	requiredMaxBytes = 1 << 20
	// longestDuplicateWindow is what a NATS client gives a bucket, unless the TTL is shorter.
	longestDuplicateWindow = 2 * time.Minute
)

// describeBucket returns the bucket's stream, which it creates if need be.
func describeBucket(ctx context.Context, bucket jsapi.Stream, opts Options) (*jetstream.StreamInfo, error) {
	info, err := bucket.Info(ctx)
	if !jsapi.Is(err, jsapi.StreamNotFound) {
		return info, err
	}
	if err := createBucket(ctx, bucket, opts); err != nil {
		return nil, fmt.Errorf("create it: %w", err)
	}
	return bucket.Info(ctx)
}

// createBucket asks for fewer replicas until the servers agree.
func createBucket(ctx context.Context, bucket jsapi.Stream, opts Options) error {
	ttl := ttlFor(opts.Lease)
	cfg := jetstream.StreamConfig{
		Name:              bucket.Name,
		Description:       "Leader election",
		Subjects:          []string{"$KV." + opts.Bucket + ".>"},
		Replicas:          maxReplicas,
		MaxAge:            ttl,
		Duplicates:        min(ttl, longestDuplicateWindow),
		MaxMsgsPerSubject: 1,
		Discard:           jetstream.DiscardNew,
		AllowRollup:       true,
		AllowDirect:       true,
		DenyDelete:        true,
	}
	for {
		_, err := bucket.Create(ctx, cfg)
		_, refused := errors.AsType[*jsapi.Error](err)
		window, windowTooLong := jsapi.WindowLimit(err)
		switch {
		case err == nil, jsapi.Is(err, jsapi.StreamExists):
			return nil
		case jsapi.Is(err, jsapi.MaxBytesRequired) && cfg.MaxBytes == 0:
			cfg.MaxBytes = requiredMaxBytes
			if account, err := jsapi.Account(ctx, bucket.Conn); err == nil {
				cfg.MaxBytes = jsapi.SmallMaxBytes(account, &cfg)
			}
		case windowTooLong && window < cfg.Duplicates:
			cfg.Duplicates = window
		case jsapi.Is(err, jsapi.ClusterUnavailable): // which says nothing about its size
			return err
		case refused && cfg.Replicas > 1:
			cfg.Replicas--
		default:
			return err
		}
	}
}
