package election

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxReplicas = 3

	// An account may demand a size limit of each stream.
	errCodeMaxBytesRequired jetstream.ErrorCode = 10113
	requiredMaxBytes                            = 64 << 20
)

// describeBucket returns the bucket's stream, which it creates if need be.
func describeBucket(ctx context.Context, js jetstream.JetStream, opts Options) (*jetstream.StreamInfo, error) {
	stream, err := js.Stream(ctx, "KV_"+opts.Bucket)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err := createBucket(ctx, js, opts); err != nil {
			return nil, fmt.Errorf("create it: %w", err)
		}
		stream, err = js.Stream(ctx, "KV_"+opts.Bucket)
	}
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

// createBucket asks for fewer replicas until the servers agree.
func createBucket(ctx context.Context, js jetstream.JetStream, opts Options) error {
	cfg := jetstream.KeyValueConfig{
		Bucket: opts.Bucket, Description: "Leader election", TTL: ttlFor(opts.Lease), Replicas: maxReplicas,
	}
	for {
		_, err := js.CreateKeyValue(ctx, cfg)
		_, refused := errors.AsType[*jetstream.APIError](err)
		switch {
		case err == nil, errors.Is(err, jetstream.ErrBucketExists):
			return nil
		case hasCode(err, errCodeMaxBytesRequired) && cfg.MaxBytes == 0:
			cfg.MaxBytes = requiredMaxBytes
		case refused && cfg.Replicas > 1 && !unavailable(err):
			cfg.Replicas--
		default:
			return err
		}
	}
}

// unavailable reports that a cluster has no leader just now, which says nothing about its size.
func unavailable(err error) bool {
	const errCodeClusterNotAvailable jetstream.ErrorCode = 10008
	return hasCode(err, errCodeClusterNotAvailable)
}
