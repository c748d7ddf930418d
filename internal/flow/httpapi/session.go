package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	"github.com/streamreplicator/sr/connector"
)

// session holds the cookies of a login.
type session struct {
	// turn lets one request log in while the others wait for its cookies.
	turn chan struct{}

	mu      sync.Mutex
	cookies map[string]string
	logins  int
}

// current returns the number of logins so far, and whether there are cookies.
func (s *session) current() (logins int, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logins, len(s.cookies) > 0
}

func (s *session) attach(req *http.Request) (logins int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, value := range s.cookies {
		req.AddCookie(&http.Cookie{Name: name, Value: value})
	}
	return s.logins
}

// refresh takes the new values that servers send to prolong a session.
func (s *session) refresh(resp *http.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cookie := range resp.Cookies() {
		if _, ours := s.cookies[cookie.Name]; ours && cookie.Value != "" {
			s.cookies[cookie.Name] = cookie.Value
		}
	}
}

func (c *Client) doInSession(req *http.Request) (*http.Response, error) {
	if logins, open := c.session.current(); !open {
		if err := c.login(req.Context(), logins); err != nil {
			return nil, err
		}
	}
	resp, logins, err := c.sendWithCookies(req)
	repeatable := req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
	if err != nil || resp.StatusCode != http.StatusUnauthorized || c.auth.Username == "" {
		return resp, err
	}
	if err := c.login(req.Context(), logins); err != nil {
		Discard(resp)
		return nil, err
	}
	if !repeatable {
		return resp, nil
	}
	Discard(resp)
	if req.GetBody != nil {
		req = req.Clone(req.Context())
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	resp, _, err = c.sendWithCookies(req)
	return resp, err
}

func (c *Client) sendWithCookies(req *http.Request) (resp *http.Response, logins int, err error) {
	req = req.Clone(req.Context())
	logins = c.session.attach(req)
	if resp, err = c.send(req); err == nil {
		c.session.refresh(resp)
	}
	return resp, logins, err
}

// login opens a session, unless another request has since the caller saw that many logins.
func (c *Client) login(ctx context.Context, seen int) error {
	select {
	case c.session.turn <- struct{}{}:
		defer func() { <-c.session.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if logins, _ := c.session.current(); logins != seen {
		return nil
	}
	cookies, err := c.postLogin(ctx)
	if err != nil {
		return fmt.Errorf("open a session: %w", err)
	}
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.session.cookies = cookies
	c.session.logins++
	return nil
}

func (c *Client) postLogin(ctx context.Context) (map[string]string, error) {
	at, err := ParseAddress(c.auth.LoginURL)
	if err != nil {
		return nil, fmt.Errorf("login_url %w", err)
	}
	body, err := json.Marshal(map[string]string{"name": c.auth.Username, "password": c.auth.Password})
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, at.URL.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.send(req)
	if err != nil {
		return nil, err
	}
	// A login form may answer with a redirect, which carries the cookie too.
	if resp.StatusCode >= http.StatusBadRequest {
		return nil, c.Refusal(resp)
	}
	defer Discard(resp)
	cookies := map[string]string{}
	for _, cookie := range resp.Cookies() {
		if cookie.Value != "" {
			cookies[cookie.Name] = cookie.Value
		}
	}
	if len(cookies) == 0 {
		return nil, fmt.Errorf("%w: the reply set no cookie", connector.ErrLogin)
	}
	return cookies, nil
}
