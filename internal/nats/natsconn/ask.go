package natsconn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	askTimeout = 5 * time.Second
	// askGrace is the last part of it, which begins only once the link has caught up, or after maxDrain.
	askGrace = 2 * time.Second
	maxDrain = 5 * time.Minute
)

// ErrDenied is what every [DeniedError] wraps.
var ErrDenied = errors.New("permission denied")

// DeniedError is a server's refusal to let this user use a subject.
type DeniedError struct {
	// Subject is as the caller gave it.
	Subject string
	// Subscribe is false for a publish.
	Subscribe bool
	// via is the prefix under which it was sent, if any.
	via apiPrefix
}

func (e *DeniedError) Error() string {
	action := "publish"
	if e.Subscribe {
		action = "subscribe"
	}
	return fmt.Sprintf("%v: this user may not %s to %s", ErrDenied, action, e.via.route(e.Subject))
}

func (e *DeniedError) Unwrap() error { return ErrDenied }

// violation matches the server's words, in which the subject is quoted as Go does.
var violation = regexp.MustCompile(`(?i)violation for (publish|subscription)[a-z ]* ("(?:[^"\\]|\\.)*")`)

func parseDenial(err error, api apiPrefix) *DeniedError {
	found := violation.FindStringSubmatch(err.Error())
	if found == nil {
		return &DeniedError{}
	}
	subject, _ := strconv.Unquote(found[2])
	return &DeniedError{Subject: api.unroute(subject), Subscribe: len(found[1]) == len("subscription"), via: api}
}

// OnDenied calls hear for every violation on the connection, whichever of its
// users caused it, until cancel is called. hear must not block.
func (c *Conn) OnDenied(hear func(err *DeniedError)) (cancel func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners[&hear] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.listeners, &hear)
	}
}

func (c *Conn) denied(denial *DeniedError) {
	c.mu.Lock()
	listeners := slices.Collect(maps.Keys(c.listeners))
	deaf := denial.Subscribe && subjects.Match(denial.Subject, c.replySubject)
	if denial.Subscribe {
		if c.refused == nil {
			c.refused = map[string]bool{}
		}
		c.refused[denial.Subject] = true
	}
	c.mu.Unlock()
	for _, hear := range listeners {
		(*hear)(denial)
	}
	if deaf {
		// nats.go subscribes for answers only once, so no request could ever succeed.
		c.Abort(fmt.Errorf("%s: %w: %w, where answers arrive", c.where, connector.ErrLogin, denial))
	}
}

// Ask is [Conn.AskMsg] for a request and an answer without headers.
func (c *Conn) Ask(ctx context.Context, subject string, body []byte) ([]byte, error) {
	answer, err := c.AskMsg(ctx, &nats.Msg{Subject: subject, Data: body})
	if err != nil {
		return nil, err
	}
	return answer.Data, nil
}

// AskMsg sends a request and waits for its answer, for 5 s unless ctx has a
// deadline; waiting behind other traffic on a slow link does not count. It
// returns at once with [Conn.Err] if the connection is lost, with
// [nats.ErrNoResponders] if nobody listens, and with a [DeniedError] if the
// subject is forbidden. A time-out wraps both [nats.ErrTimeout] and
// [context.DeadlineExceeded]. After an error, the request may still be sent, so
// do not change it.
func (c *Conn) AskMsg(ctx context.Context, request *nats.Msg) (*nats.Msg, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	if _, bounded := ctx.Deadline(); !bounded {
		defer time.AfterFunc(askTimeout-askGrace, func() {
			c.CatchUp(ctx)
			if backoff.Sleep(ctx, askGrace) == nil {
				giveUp(context.DeadlineExceeded)
			}
		}).Stop()
	}
	defer c.OnDenied(func(denial *DeniedError) {
		if !denial.Subscribe && denial.Subject == request.Subject {
			giveUp(denial)
		}
	})()

	// nats.go heeds no context while it waits to write.
	var answer *nats.Msg
	routed := c.api.routeMsg(request)
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = c.RequestMsgWithContext(ctx, routed)
		done <- err
	}()
	for {
		select {
		case err := <-done:
			if err == nil {
				return answer, nil
			}
			if routed != request && errors.Is(err, nats.ErrNoResponders) {
				return nil, fmt.Errorf("%s: %w (check the URL's domain or api_prefix, and that the leaf node is connected or the account has the import)", routed.Subject, err)
			}
			if ctx.Err() == nil && c.Err() == nil && c.IsConnected() {
				return nil, fmt.Errorf("%s: %w", routed.Subject, err)
			}
			// One of the other cases is about to give the real reason.
		case <-c.Lost():
			return nil, c.Err()
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
				return nil, fmt.Errorf("no answer on %s: %w (%w)", routed.Subject, nats.ErrTimeout, context.DeadlineExceeded)
			}
			return nil, context.Cause(ctx)
		}
	}
}

// CatchUp waits until what is on a moving link, in either direction, has arrived.
func (c *Conn) CatchUp(ctx context.Context) {
	if c.still.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, maxDrain)
	defer cancel()
	_ = c.FlushWithContext(ctx) // the request has an error of its own
}
