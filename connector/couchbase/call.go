package couchbase

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/connector"
)

const (
	requestTimeout = 15 * time.Second
	// parallelRequests is how many small requests are on their way at once.
	parallelRequests = 64
)

var (
	errNoAnswer = fmt.Errorf("%w: no answer in %s", connector.ErrUnreachable, requestTimeout)
	errNoAccess = errors.New("access denied")
)

// call waits for a request of Couchbase's client, which answers through a callback.
func call[T any](ctx context.Context, send func(answer func(T, error)) (gocbcore.PendingOp, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, errNoAnswer)
	defer cancel()
	var none T
	answered := make(chan result, 1)
	request, err := send(func(value T, err error) {
		select {
		case answered <- result{value, err}:
		default:
		}
	})
	if err != nil {
		return none, explain(err)
	}
	select {
	case r := <-answered:
		return r.value, explain(r.err)
	case <-ctx.Done():
		request.Cancel()
		return none, context.Cause(ctx)
	}
}

// explain tells apart the errors that the flow treats differently. The client
// gives one error both for a wrong password and for a missing right.
func explain(err error) error {
	refusal, refused := errors.AsType[*gocbcore.KeyValueError](err)
	_, broken := errors.AsType[*net.OpError](err)
	switch {
	case refused && refusal.StatusCode == memd.StatusAccessError:
		return errNoAccess
	case errors.Is(err, gocbcore.ErrAuthenticationFailure):
		return fmt.Errorf("%w: wrong user name or password", connector.ErrLogin)
	case refused && refusal.StatusCode != memd.StatusRollback:
		err = refusal.InnerError // the rest is the request, in JSON
	}
	if broken || errors.Is(err, io.EOF) || errors.Is(err, gocbcore.ErrSocketClosed) || errors.Is(err, gocbcore.ErrMemdClientClosed) || errors.Is(err, gocbcore.ErrTimeout) {
		return fmt.Errorf("%w: %w", connector.ErrUnreachable, err)
	}
	return err
}

// forEach does something for each of numbers, in parallel, until one fails.
func forEach(ctx context.Context, numbers []int, do func(ctx context.Context, n int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for _, n := range numbers {
		group.Go(func() error { return do(ctx, n) })
	}
	return group.Wait()
}

func isUnreachable(err error) bool { return errors.Is(err, connector.ErrUnreachable) }
