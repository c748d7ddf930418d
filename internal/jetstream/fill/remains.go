package fill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// This file removes what a failed restore leaves. That may be a part of the stream or, in a cluster, only its name:
// no stream is found under that, and none can be made until it is deleted. A restore that is still going looks the same.

// cleanupTime bounds each step after a failure, which may be a process that is stopping.
const cleanupTime = 2 * time.Second

// fillerSubject is where a process answers while it restores a stream.
func fillerSubject(stream jsapi.Stream) string {
	return stream.Conn.InboxPrefix() + ".sr-fills." + cmp.Or(stream.Conn.Domain(), "_") + "." + stream.Name
}

// announce answers for a restore until withdraw is called. A process that is killed or frozen does not.
func announce(stream jsapi.Stream) (withdraw func()) {
	if stream.Conn.Lone() {
		return func() {}
	}
	// Each of these fails only on a lost connection, which ends the restore too.
	sub, _ := stream.Conn.Subscribe(fillerSubject(stream), func(m *nats.Msg) { _ = m.Respond(nil) })
	return func() { _ = sub.Unsubscribe() }
}

func hasFiller(ctx context.Context, stream jsapi.Stream) (bool, error) {
	_, err := stream.Conn.Ask(ctx, fillerSubject(stream), nil)
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrTimeout) || errors.Is(err, natsconn.ErrDenied) {
		return false, ctx.Err()
	}
	return err == nil, err
}

// discard deletes what this fill's restore has left. hasEnded says that the server has just told how that ended.
func (p *product) discard(ctx context.Context, log *slog.Logger, hasEnded bool) {
	step := func(do func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
		defer cancel()
		return do(ctx)
	}
	isOwn := false
	err := step(func(ctx context.Context) error {
		found, err := p.stream.Info(ctx)
		isOwn = err == nil && p.isOwn(&found.Config)
		return err
	})
	isNameOnly := !p.stream.Conn.Lone() && (jsapi.Is(err, jsapi.StreamNotFound) || errors.Is(err, nats.ErrTimeout))
	switch {
	case isOwn, isNameOnly && hasEnded:
		err = step(p.stream.Remove)
	case isNameOnly && ctx.Err() == nil:
		err = p.reclaimName(ctx, log, err)
	}
	if err != nil && !jsapi.Is(err, jsapi.StreamNotFound) {
		log.Debug("could not remove the remains of a fill", "error", err)
	}
}

// reclaimName frees a name that is held by a fill which has died. For any other, it gives refusal.
func (p *product) reclaimName(ctx context.Context, log *slog.Logger, refusal error) error {
	if p.stream.Conn.Lone() {
		return refusal
	}
	isAlive, err := hasFiller(ctx, p.stream)
	if err != nil {
		return err
	}
	if isAlive {
		return fmt.Errorf("%w: it is filling the stream", connector.ErrRival)
	}
	if _, err := p.stream.Info(ctx); !jsapi.Is(err, jsapi.StreamNotFound) {
		return refusal
	}
	if isFills, err := p.isHeldByAFill(ctx); err != nil || !isFills {
		return fmt.Errorf("%w; the cluster holds the name, but finds no stream: if a restore of it has failed, delete it", errors.Join(refusal, err))
	}
	log.Info("deleting what an interrupted fill has left")
	if err := p.stream.Remove(ctx); err != nil {
		return err
	}
	// The server may yet give the old restore up, and would blame a new stream of that name.
	return backoff.Sleep(ctx, stallTime+time.Second)
}

// isHeldByAFill reports whether the name was taken with a replica's private subjects, or with this very configuration.
func (p *product) isHeldByAFill(ctx context.Context) (bool, error) {
	isListed := func(subject string) (bool, error) {
		names, err := jsapi.StreamNames(ctx, p.stream.Conn, subject)
		return slices.Contains(names, p.stream.Name), err
	}
	if isListed, err := isListed(""); !isListed {
		return false, err
	}
	// The filter finds wider subjects too, such as ">", which also match a subject that no replica has.
	isPrivate, err := isListed("_SR." + p.stream.Name + ".*.>")
	isWider, widerErr := isListed("_SR." + p.stream.Name + "_.*.>")
	if err := cmp.Or(err, widerErr); err != nil || isPrivate && !isWider {
		return err == nil, err
	}
	// A server accepts the creation of a stream again only with the same configuration.
	reply, err := p.stream.Conn.Ask(ctx, "$JS.API.STREAM.CREATE."+p.stream.Name, p.raw)
	if err == nil {
		_, err = jsapi.Decode[struct{}](reply)
	}
	if jsapi.Is(err, jsapi.StreamExists) {
		return false, nil
	}
	return err == nil, err
}
