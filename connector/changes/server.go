package changes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
)

// server makes the requests of one keyspace.
type server struct {
	keyspace
	client *httpapi.Client
	// heartbeat is asked of a waiting feed.
	heartbeat time.Duration
}

// request is a GET for JSON unless it says otherwise.
type request struct {
	method, url, accept string
	// body is sent as JSON.
	body any
	// waits is true for a feed, which has heartbeats to show that it lives.
	waits bool
}

// timeout is how long the server may be silent: for two heartbeats and a half,
// and longer where it may be busy with a query.
func (s *server) timeout(waits bool) time.Duration {
	floor := 2 * time.Second
	if !waits {
		floor = 30 * time.Second
	}
	return max(s.heartbeat*5/2, floor)
}

// do returns a successful reply, whose body fails if it falls silent.
func (s *server) do(ctx context.Context, r request) (*http.Response, error) {
	var body []byte
	if r.body != nil {
		var err error
		if body, err = json.Marshal(r.body); err != nil {
			return nil, err
		}
	}
	dog := newWatchdog(ctx, s.timeout(r.waits))
	req, err := http.NewRequestWithContext(dog.ctx, r.method, r.url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.Join(err, dog.Close())
	}
	req.Header.Set("Accept", cmp.Or(r.accept, jsonType))
	if r.body != nil {
		req.Header.Set("Content-Type", jsonType)
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, errors.Join(dog.explain(err), dog.Close())
	}
	resp.Body = dog.watch(resp.Body)
	if resp.StatusCode/100 != 2 {
		return nil, s.client.Refusal(resp)
	}
	return resp, nil
}

// fetch returns the whole body of a successful reply.
func (s *server) fetch(ctx context.Context, r request) ([]byte, error) {
	resp, err := s.do(ctx, r) //nolint:bodyclose // ReadBody does
	if err != nil {
		return nil, err
	}
	return httpapi.ReadBody(resp, rowLimit)
}

// call decodes a successful reply into result.
func (s *server) call(ctx context.Context, r request, result any) error {
	body, err := s.fetch(ctx, r)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, result); err != nil {
		return fmt.Errorf("the reply is not what %s sends: %w", s.name, err)
	}
	return nil
}

// description is what the server says of the database.
type description struct {
	// Latest is the newest sequence; "" if the server does not say.
	Latest sequence `json:"update_seq"`
	// Created differs between two CouchDB databases of one name, from version 3.3.
	Created sequence `json:"instance_start_time"`
}

func (s *server) describe(ctx context.Context) (description, error) {
	var d description
	if err := s.call(ctx, request{url: s.databaseURL() + "/"}, &d); err != nil {
		return d, fmt.Errorf("open database %s: %w", s.database, err)
	}
	if s.couchbase {
		d.Created = "" // there it is when the server started
	}
	return d, nil
}

func hasStatus(err error, codes ...int) bool {
	refusal, refused := errors.AsType[*httpapi.StatusError](err)
	return refused && slices.Contains(codes, refusal.Code)
}

// watchdog ends a request that is silent for too long. It counts only the time
// spent waiting for the server, so a stalled target is not taken for that.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration
	timer  *time.Timer
	body   io.ReadCloser
}

func newWatchdog(ctx context.Context, limit time.Duration) *watchdog {
	w := &watchdog{limit: limit, body: http.NoBody}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(limit, func() {
		w.cancel(fmt.Errorf("the server is %w: it has been silent for %s", connector.ErrUnreachable, limit))
	})
	return w
}

func (w *watchdog) watch(body io.ReadCloser) io.ReadCloser {
	w.timer.Stop()
	w.body = body
	return w
}

func (w *watchdog) Read(p []byte) (int, error) {
	w.timer.Reset(w.limit)
	n, err := w.body.Read(p)
	w.timer.Stop()
	if err != nil && err != io.EOF { //nolint:errorlint // a broken connection wraps EOF too
		err = w.explain(fmt.Errorf("the server is %w: the reply broke off: %w", connector.ErrUnreachable, err))
	}
	return n, err
}

// explain prefers the reason why the request was ended.
func (w *watchdog) explain(err error) error { return cmp.Or(context.Cause(w.ctx), err) }

func (w *watchdog) Close() error {
	w.timer.Stop()
	defer w.cancel(nil)
	return w.body.Close()
}
