// Package webhook writes a flow to an HTTP endpoint, one request a message.
//
// A message is confirmed by a 2xx reply. The requests of one key go in order,
// and a repeat carries the same Idempotency-Key. A key only ever becomes the
// last segment of the path, escaped.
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

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/httpapi"
	"github.com/streamreplicator/sr/internal/lanes"
)

// The headers of each request, in the form that net/http keeps them in.
const (
	idempotencyHeader = "Idempotency-Key"
	subjectHeader     = "Choria-Sr-Subject"
)

type target struct {
	settings *Settings
	flow     config.Flow
	client   *httpapi.Client
	format   format
	metrics  *lanes.Metrics
	// base has the params, and a path that ends in the slash before an id.
	base url.URL
	// header is what every request has, and host overrides the URL's.
	header http.Header
	host   string
}

// NewTarget implements [connector.TargetSettings].
func (s *Settings) NewTarget(env connector.Env) (connector.Target, error) {
	at, err := httpapi.ParseAddress(env.Flow.TargetURL)
	if err != nil {
		return nil, fmt.Errorf("target_url %w", err)
	}
	params := url.Values{}
	for name, value := range s.Params {
		params.Set(name, value)
	}
	at.URL.RawQuery = strings.Trim(at.URL.RawQuery+"&"+params.Encode(), "&")

	t := &target{settings: s, flow: env.Flow, base: at.URL, header: http.Header{}}
	t.base.RawPath = strings.TrimSuffix(at.URL.EscapedPath(), "/") + "/"
	if t.base.Path, err = url.PathUnescape(t.base.RawPath); err != nil {
		return nil, errors.New("target_url has a path that is not valid")
	}
	t.format, _ = formatNamed(s.Format)
	t.header.Set("Content-Type", t.format.contentType)
	for name, value := range s.Headers {
		t.header.Set(name, strings.TrimSpace(value))
	}
	t.host = t.header.Get("Host")

	if t.client, err = httpapi.New(at, httpapi.Options{TLS: env.Flow.TargetTLS, Auth: s.Auth, Concurrency: s.Concurrency}); err != nil {
		return nil, err
	}
	if t.metrics, err = lanes.NewMetrics(env.Metrics, ""); err != nil {
		return nil, err
	}
	return t, nil
}

// Open sends nothing: an endpoint need not answer any request but a message's.
func (t *target) Open(_ context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	w := &writer{target: t, origin: from.Origin()}
	w.Writer = lanes.Start(lanes.Config{
		Settings:  t.settings.Settings,
		Ease:      true,
		Metrics:   t.metrics,
		NewSender: func() lanes.Sender { return w },
	}, w.origin, lanes.HandingOver(&t.flow, results))
	return w, nil
}

type writer struct {
	*lanes.Writer
	target *target
	origin connector.Origin
}

func (w *writer) Close(ctx context.Context) error {
	defer w.target.client.Close()
	return w.Writer.Close(ctx)
}

// Send implements [lanes.Sender], for batches of one.
func (w *writer) Send(ctx context.Context, items []*lanes.Item) {
	t, item := w.target, items[0]
	ctx, cancel := context.WithTimeout(ctx, t.settings.Timeout)
	defer cancel()
	req, err := t.request(item, w.origin)
	if err != nil {
		item.Refuse(err)
		return
	}
	resp, err := t.client.Do(req.WithContext(ctx))
	if err != nil {
		answerFault(item, err)
		return
	}

	status := resp.StatusCode
	alreadyGone := item.Op == connector.Delete && (status == http.StatusNotFound || status == http.StatusGone)
	if status/100 == 2 || alreadyGone {
		httpapi.Discard(resp)
		item.Store()
		return
	}
	switch refusal := t.refusal(resp); {
	case refusal.denied():
		item.Pause(refusal, refusal.RetryAfter)
	case t.settings.Retry.Covers(status):
		item.Retry(refusal, refusal.RetryAfter)
	default:
		item.Refuse(refusal)
	}
}

// answerFault answers an item whose request got no reply. A broken connection
// may be this message's doing, but one that was never made is not.
func answerFault(item *lanes.Item, err error) {
	failure, network := errors.AsType[*net.OpError](err)
	if network && failure.Op == "dial" || !errors.Is(err, connector.ErrUnreachable) {
		item.Pause(err, 0)
	} else {
		item.Retry(err, 0)
	}
}

func (t *target) request(item *lanes.Item, origin connector.Origin) (*http.Request, error) {
	if item.Op != connector.Put && item.Op != connector.Delete {
		return nil, errors.New("an HTTP target stores and deletes whole documents, and cannot update one")
	}
	messageID := origin.ID(item.Message)
	id := item.Lane
	if item.Event {
		id = messageID
	}
	// Servers resolve these two even when they are escaped.
	if id == "." || id == ".." {
		return nil, fmt.Errorf("the key %q cannot be a segment of a URL's path", id)
	}
	address := t.base
	address.Path += id
	address.RawPath += escape(id)

	req := &http.Request{Method: t.settings.Method, URL: &address, Host: t.host, Header: make(http.Header, len(t.header)+4)}
	maps.Copy(req.Header, t.header)
	req.Header[idempotencyHeader] = []string{escape(messageID)}
	if item.Subject != "" {
		req.Header[subjectHeader] = []string{escape(item.Subject)}
	}
	if item.Op == connector.Delete {
		req.Method = http.MethodDelete
		delete(req.Header, "Content-Type")
		return req, nil
	}

	body, err := t.format.encode(item.Data)
	if err != nil {
		return nil, fmt.Errorf("the body cannot be sent as %s: %w", t.settings.Format, err)
	}
	if len(body) > 0 {
		req.ContentLength = int64(len(body))
		req.Body = io.NopCloser(bytes.NewReader(body))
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
