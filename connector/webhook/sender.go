package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// sender is one worker's requests.
type sender struct {
	*target
	keys     *lanes.Keys
	presence *presence

	// blank is what each request starts as. overdue ends its context, and both
	// serve until that happens: making them for each request shows in the rate.
	blank   *http.Request
	overdue *time.Timer
}

const unprovenNotice = "the whole endpoint may be missing, so this waits until it accepts another request (or see trust_404)"

// Send implements [lanes.Sender], for batches of one.
func (s *sender) Send(ctx context.Context, items []*lanes.Item) {
	item := items[0]
	s.presence.forget(item.Lane)
	began := time.Now()
	missing := s.deliver(ctx, item)
	// A held message is tried again anyway, so its 404 needs no proof.
	isFinal := item.Op == connector.Delete || s.setsAside
	if missing != nil && isFinal && !s.settings.Trust404 {
		item.Untimed = true
		if !s.endpointIsThere(ctx, item, time.Since(began)) {
			item.Retry(fmt.Errorf("%w; %s", missing, unprovenNotice), 0)
			return
		}
		missing = s.deliver(ctx, item)
	}
	switch {
	case missing == nil:
	case item.Op == connector.Delete:
		item.Store()
	default:
		item.Refuse(missing)
	}
}

// startTimeout begins the time for one request, and stopTimeout ends it.
func (s *sender) startTimeout(ctx context.Context) {
	if s.blank != nil {
		s.overdue.Reset(s.settings.Timeout)
		return
	}
	ctx, cancel := context.WithCancelCause(ctx)
	s.blank = (&http.Request{Method: s.settings.Method, Host: s.host}).WithContext(ctx)
	s.overdue = time.AfterFunc(s.settings.Timeout, func() { cancel(fmt.Errorf("no reply within %v", s.settings.Timeout)) })
}

func (s *sender) stopTimeout() {
	if !s.overdue.Stop() {
		s.blank = nil
	}
}

// unsendableError marks a message of which no request can be made.
type unsendableError struct{ error }

// exchange makes the item's request. It returns nil for a 2xx, and a [refusal] for any other reply.
func (s *sender) exchange(ctx context.Context, item *lanes.Item) error {
	s.startTimeout(ctx)
	defer s.stopTimeout()
	req, err := s.request(item)
	if err != nil {
		return unsendableError{err}
	}
	number := s.presence.requests.Add(1)
	resp, err := s.client.Do(req) //nolint:bodyclose // Discard and refusal close it
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 {
		return s.refusal(resp)
	}
	httpapi.Discard(resp)
	s.presence.noteAccepted(number)
	return nil
}

// deliver answers the item, or else returns the reply which says that it is missing.
func (s *sender) deliver(ctx context.Context, item *lanes.Item) (missing error) {
	err := s.exchange(ctx, item)
	if err == nil {
		s.presence.keep(item)
		item.Store()
		return nil
	}
	_, unsendable := errors.AsType[unsendableError](err)
	reply, replied := errors.AsType[refusal](err)
	switch {
	case unsendable:
		item.Refuse(err)
	case !replied:
		answerFault(item, err)
	case reply.denied():
		item.Pause(reply, reply.RetryAfter)
	case isMissing(reply.Code) && (item.Op == connector.Delete || !s.settings.Retry.Covers(reply.Code)):
		return reply
	case !s.settings.Retry.Covers(reply.Code):
		item.Refuse(reply)
	case reply.Code == http.StatusTooManyRequests:
		item.Retry(reply, reply.RetryAfter)
	default:
		item.Fail(reply, reply.RetryAfter)
	}
	return nil
}

// answerFault answers an item whose request got no reply. A broken connection
// may be this message's doing, but one that was never made is not.
func answerFault(item *lanes.Item, err error) {
	failure, network := errors.AsType[*net.OpError](err)
	if network && failure.Op == "dial" || !errors.Is(err, connector.ErrUnreachable) {
		item.Pause(err, 0)
	} else {
		item.Fail(err, 0)
	}
}

// outgoing is a request with the parts that it points to, in one allocation.
type outgoing struct {
	http.Request
	address url.URL
	values  [2]string
	body    bytes.Reader
}

func (s *sender) request(item *lanes.Item) (*http.Request, error) {
	if item.Op != connector.Put && item.Op != connector.Delete {
		return nil, errors.New("an HTTP target stores and deletes whole documents, and cannot update one")
	}
	id := s.keys.DocumentID(item)
	// Servers resolve these two even when they are escaped.
	if id == "." || id == ".." {
		return nil, fmt.Errorf("the key %q cannot be a segment of a URL's path", id)
	}
	out := &outgoing{Request: *s.blank, address: s.base}
	req := &out.Request
	req.URL, req.Header = &out.address, maps.Clone(s.header)

	out.values[0] = escape(s.keys.MessageID(item))
	req.Header[idempotencyHeader] = out.values[0:1:1]
	if item.Event {
		out.values[1] = escape(item.Subject)
		req.Header[subjectHeader] = out.values[1:]
	}
	req.URL.Path += id
	if escaped := escape(id); escaped != id || s.base.RawPath != s.base.Path {
		req.URL.RawPath += escaped
	} else {
		req.URL.RawPath = ""
	}

	if item.Op == connector.Delete {
		req.Method = http.MethodDelete
		delete(req.Header, "Content-Type")
		return req, nil
	}
	body, err := s.format.encode(item.Data)
	if err != nil {
		return nil, fmt.Errorf("the body cannot be sent as %s: %w", s.settings.Format, err)
	}
	if len(body) > 0 {
		out.body.Reset(body)
		req.ContentLength, req.Body = int64(len(body)), io.NopCloser(&out.body)
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	return req, nil
}

// escape percent-encodes all but letters, digits and "-._~". PathEscape would
// leave a plus, which CouchDB and others read as a space.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// refusal is an unwanted reply. A 403 counts as a refused login, as a 401 does.
type refusal struct{ *httpapi.StatusError }

func (r refusal) denied() bool {
	return r.Code == http.StatusUnauthorized || r.Code == http.StatusForbidden
}

func (r refusal) Is(target error) bool { return target == connector.ErrLogin && r.denied() }

func (t *target) refusal(resp *http.Response) refusal { return refusal{t.client.Refusal(resp)} }
