package changes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/coder/websocket"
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
}

func (s *source) query(feed string, since sequence) query {
	q := query{Feed: feed, Since: since, IncludeDocs: *s.settings.IncludeDocs}
	if len(s.settings.Channels) > 0 {
		q.Filter, q.Channels = "sync_gateway/bychannel", strings.Join(s.settings.Channels, ",")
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

func (s *server) openSocket(ctx context.Context, q query) (_ io.ReadCloser, err error) {
	dog := newWatchdog(ctx, s.timeout(true))
	defer func() {
		if err != nil {
			err = errors.Join(dog.explain(err), dog.Close())
		}
	}()
	//nolint:bodyclose // the library owns it
	conn, resp, err := websocket.Dial(dog.ctx, s.url()+"/_changes?feed="+webSocket, &websocket.DialOptions{HTTPClient: s.client.HTTP()})
	if err != nil {
		if resp != nil && resp.StatusCode >= 300 {
			return nil, s.client.Refusal(resp)
		}
		return nil, err
	}
	conn.SetReadLimit(-1) // the scanner bounds each row
	body := dog.watch(&socket{ctx: dog.ctx, conn: conn})
	options, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	return body, conn.Write(dog.ctx, websocket.MessageText, options)
}

// socket reads a websocket's messages as one text. Each ends in a line break,
// so that an empty one, the heartbeat, is seen to arrive.
type socket struct {
	ctx     context.Context
	conn    *websocket.Conn
	message io.Reader
}

func (s *socket) Read(p []byte) (int, error) {
	for {
		if s.message == nil {
			_, message, err := s.conn.Reader(s.ctx)
			if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
				return 0, io.EOF
			} else if err != nil {
				return 0, err
			}
			s.message = io.MultiReader(message, strings.NewReader("\n"))
		}
		n, err := s.message.Read(p)
		if n > 0 || err != io.EOF { // not errors.Is: a broken connection wraps EOF too
			return n, err
		}
		s.message = nil
	}
}

func (s *socket) Close() error { return s.conn.CloseNow() }
