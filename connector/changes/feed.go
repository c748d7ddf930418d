package changes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
)

const (
	normal = "normal"
	// seqInterval spares CouchDB the work of a sequence for each row of a page.
	seqInterval = 100
)

// query is one request for a feed. Its tags are for a websocket's first message.
type query struct {
	Feed        string   `json:"feed"`
	Since       sequence `json:"since"`
	Limit       int      `json:"limit,omitempty"`
	IncludeDocs bool     `json:"include_docs"`
	ActiveOnly  bool     `json:"active_only,omitempty"`
	Filter      string   `json:"filter,omitempty"`
	Channels    string   `json:"channels,omitempty"`
	Heartbeat   int64    `json:"heartbeat,omitempty"`
	// Revocations asks for a row for each document that the user has lost with a channel.
	Revocations bool `json:"-"`
	// RequestPlus makes a node wait until it has the changes that the other nodes have taken.
	RequestPlus bool `json:"-"`
}

func (q *query) setChannels(channels []string) {
	q.Filter, q.Channels = "sync_gateway/bychannel", strings.Join(channels, ",")
}

func (s *source) query(feed string, since sequence) query {
	q := query{Feed: feed, Since: since, IncludeDocs: *s.settings.IncludeDocs, Revocations: s.gateway, RequestPlus: s.gateway && feed == normal}
	if len(s.settings.Channels) > 0 {
		q.setChannels(s.settings.Channels)
	}
	if feed == normal || feed == longpoll {
		q.Limit = s.settings.PageSize
	}
	if feed != normal {
		q.Heartbeat = s.heartbeat.Milliseconds()
	}
	return q
}

// feedURL has every option in the query string: CouchDB ignores them in a body.
func (s *server) feedURL(q query) string {
	options := url.Values{"feed": {q.Feed}, "since": {string(q.Since)}}
	set := func(given bool, name, value string) {
		if given {
			options.Set(name, value)
		}
	}
	set(q.Limit > 0, "limit", strconv.Itoa(q.Limit))
	set(q.IncludeDocs, "include_docs", "true")
	set(q.ActiveOnly, "active_only", "true")
	set(q.Revocations, "revocations", "true")
	set(q.RequestPlus, "request_plus", "true")
	set(q.Filter != "", "filter", q.Filter)
	set(q.Filter != "", "channels", q.Channels)
	set(q.Heartbeat > 0, "heartbeat", strconv.FormatInt(q.Heartbeat, 10))
	// Once a conflict is resolved an old revision may win again, and only the other leaves tell that from a repeat.
	set(!s.couchbase, "style", "all_docs")
	set(!s.couchbase && q.Feed == normal, "seq_interval", strconv.Itoa(seqInterval))
	return s.url() + "/_changes?" + options.Encode()
}

// openFeed returns once the server has accepted q.
func (s *server) openFeed(ctx context.Context, q query) (io.ReadCloser, error) {
	if q.Feed == webSocket {
		return s.openSocket(ctx, q)
	}
	resp, err := s.do(ctx, request{url: s.feedURL(q), waits: q.Feed != normal})
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// readFeed visits the rows of one reply.
func (s *server) readFeed(ctx context.Context, q query, visit func(*row) error) (end ending, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("read the %s feed of %s: %w", q.Feed, s.path, err)
		}
	}()
	body, err := s.openFeed(ctx, q)
	if err != nil {
		return end, err
	}
	defer body.Close()
	switch q.Feed {
	case webSocket:
		return end, readArrays(body, visit)
	case continuous:
		return readLines(body, visit)
	}
	if end, err = readResults(inBursts(body), visit); err != nil {
		return end, err
	}
	if end.LastSeq == "" {
		return end, errors.New("the reply has no last_seq")
	}
	_, _ = io.CopyN(io.Discard, body, 16) // the last line break, so that the connection is used again
	return end, nil
}
