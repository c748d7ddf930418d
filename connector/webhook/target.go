// Package webhook writes a flow to an HTTP endpoint, one request a message.
//
// A message is confirmed by a 2xx reply. The requests of one key go in order,
// and a repeat carries the same Idempotency-Key. A key only ever becomes the
// last segment of the path, escaped.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// The headers of each request, in the form that net/http keeps them in.
const (
	idempotencyHeader = "Idempotency-Key"
	subjectHeader     = "Choria-Sr-Subject"
)

type target struct {
	settings *Settings
	client   *httpapi.Client
	format   format
	metrics  *lanes.Metrics
	// base has the params, and a path that ends in the slash before an id.
	base url.URL
	// header is what every request has, and host overrides the URL's.
	header http.Header
	host   string
	// setsAside says that a refused message becomes a dead letter.
	setsAside bool
	// unstableKey is why the flow must not start, or nil.
	unstableKey error
}

var (
	_ connector.TargetSettings = (*Settings)(nil)
	_ connector.Namer          = (*Settings)(nil)
	_ connector.Documenter     = (*Settings)(nil)
	_ connector.Target         = (*target)(nil)
	_ connector.Checker        = (*target)(nil)
	_ connector.Writer         = (*writer)(nil)
	_ connector.Sizer          = (*writer)(nil)
)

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

	t := &target{settings: s, base: at.URL, setsAside: env.Flow.OnError == config.SetAside, unstableKey: s.RequireStableKey(&env.Flow)}
	t.base.RawPath = strings.TrimSuffix(at.URL.EscapedPath(), "/") + "/"
	t.base.Path, err = url.PathUnescape(t.base.RawPath)
	if err != nil {
		return nil, errors.New("target_url has a path that is not valid")
	}
	t.format, _ = formatNamed(s.Format)
	own := http.Header{}
	for name, value := range s.Headers {
		own.Set(name, strings.TrimSpace(value))
	}
	t.header = http.Header{"Content-Type": {t.format.contentType}, "User-Agent": {"sr"}}
	maps.Copy(t.header, own)
	t.host = t.header.Get("Host")

	options := httpapi.Options{TLS: env.Flow.TargetTLS, Auth: s.Auth, Concurrency: s.Concurrency, Uncompressed: true, Header: own, Lease: env.Lease}
	t.client, err = httpapi.New(at, options)
	if err != nil {
		return nil, err
	}
	t.metrics, err = lanes.NewMetrics(env.Metrics, "")
	if err != nil {
		return nil, err
	}
	return t, nil
}

// NamesCollection implements [connector.Namer].
func (s *Settings) NamesCollection(from connector.Origin) (names func(*connector.Message) bool, asked bool) {
	return s.Keys(from, lanes.Always).NamesCollection()
}

// Documents implements [connector.Documenter].
func (s *Settings) Documents(from connector.Origin) connector.Documents {
	return s.Keys(from, lanes.Always).Documents(nil)
}

// Open sends nothing: an endpoint need not answer any request but a message's.
func (t *target) Open(_ context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	if t.unstableKey != nil {
		return nil, t.unstableKey
	}
	keys := t.settings.Keys(from.Origin(), lanes.Always)
	w, presence := &writer{client: t.client}, &presence{}
	w.Writer = lanes.Start(lanes.Config{
		Settings:  t.settings.Settings,
		Keys:      keys,
		Ease:      true,
		Metrics:   t.metrics,
		NewSender: func() lanes.Sender { return &sender{target: t, keys: keys, presence: presence} },
	}, results)
	return w, nil
}

type writer struct {
	*lanes.Writer
	client *httpapi.Client
}

func (w *writer) Close(ctx context.Context) error {
	defer w.client.Close()
	return w.Writer.Close(ctx)
}
