package changes

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/streamreplicator/sr/internal/base/wake"
	"golang.org/x/sync/errgroup"
)

// awaitBySocket uses the websocket only to learn that there are changes, and reads them in pages.
// The socket tells of no revocations, so a page is also read at each heartbeat.
func (f *follower) awaitBySocket(ctx context.Context) (rows int, err error) {
	q := f.query(webSocket, f.at.since)
	q.IncludeDocs = false
	changed, ended := wake.New(), make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(ended)
		_, err := f.readFeed(ctx, q, func(*row) error {
			changed.Raise()
			return nil
		})
		return err
	})
	group.Go(func() error {
		for {
			select {
			case <-ended:
				return nil
			case <-changed:
			case <-time.After(f.heartbeat):
			}
			page := f.query(normal, f.at.since)
			page.RequestPlus = false // it can take a second, and the next page has what this one lacks
			count, _, err := f.request(ctx, page)
			if err != nil {
				return err
			}
			rows += count
			if count >= page.Limit {
				changed.Raise()
			}
		}
	})
	err = group.Wait()
	return rows, err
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
