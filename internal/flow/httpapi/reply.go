package httpapi

import (
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/streamreplicator/sr/connector"
)

const (
	// excerptLimit is how much of a refusal's body an error quotes.
	excerptLimit = 512
	// discardLimit is how much of an unwanted body is worth reading to keep its connection.
	discardLimit = 64 << 10
	// shortestKey spares the words of an error from the redaction of values such as "true".
	shortestKey = 8
	// maxRetryAfter caps the wait that a server can ask for.
	maxRetryAfter = time.Hour
)

// StatusError is a reply that the caller did not want. It is a [connector.ErrLogin] if its status is 401.
type StatusError struct {
	Code int
	// Excerpt is the start of the body, on one line and without the client's secrets.
	Excerpt string
	// RetryAfter is the wait that the server asked for, or 0.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.Code, http.StatusText(e.Code)))
	if e.Code/100 == 3 {
		text += " (redirects are not followed: configure the final URL)"
	}
	if e.Excerpt != "" {
		text += ": " + e.Excerpt
	}
	if e.Code == http.StatusUnauthorized {
		text = connector.ErrLogin.Error() + ": " + text
	}
	return text
}

// Is makes a 401 match [connector.ErrLogin].
func (e *StatusError) Is(target error) bool {
	return target == connector.ErrLogin && e.Code == http.StatusUnauthorized
}

// Refusal describes resp as an error, and closes its body.
func (c *Client) Refusal(resp *http.Response) *StatusError {
	defer Discard(resp)
	// A body that breaks off still says what it can. Secrets go before the cut, which could halve one.
	body, _ := io.ReadAll(io.LimitReader(resp.Body, discardLimit))
	text := c.scrub(string(body))
	if len(text) > excerptLimit {
		text = text[:excerptLimit] + "..."
	}
	return &StatusError{
		Code:       resp.StatusCode,
		Excerpt:    strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " "),
		RetryAfter: retryAfter(resp.Header, time.Now()),
	}
}

// secretsOf lists what a request carries that may be a secret, the longest first since one may hold another.
func secretsOf(at Address, a Auth, header http.Header) []string {
	secrets := []string{strings.TrimSpace(a.Token), a.Session, at.URL.RawQuery}
	_, key, _ := strings.Cut(strings.TrimSpace(a.APIKey), ":")
	secrets = append(secrets, encodedKey(a.APIKey), key)
	if a.Username != "" {
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(a.Username+":"+a.Password)), a.Password)
	}
	for _, values := range slices.AppendSeq(slices.Collect(maps.Values(header)), maps.Values(at.URL.Query())) {
		for _, value := range values {
			// A server may quote the key of "ApiKey 123" alone.
			for _, form := range append(strings.Fields(value), value, url.QueryEscape(value)) {
				if len(form) >= shortestKey {
					secrets = append(secrets, form)
				}
			}
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return secrets
}

// scrub removes the credentials from a reply that echoes its request.
func (c *Client) scrub(text string) string {
	secrets := slices.Clone(c.secrets)
	c.session.mu.Lock()
	for _, value := range c.session.cookies {
		secrets = append(secrets, value)
	}
	c.session.mu.Unlock()
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}

// ReadBody reads and closes the body of resp. One of more than limit bytes is an error.
func ReadBody(resp *http.Response, limit int64) ([]byte, error) {
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return nil, fmt.Errorf("%w: the reply broke off: %w", connector.ErrUnreachable, err)
	}
	if int64(len(body)) > limit {
		return nil, fmt.Errorf("the reply is longer than the limit of %d bytes", limit)
	}
	return body, nil
}

// Discard closes the body of resp, after reading a short one so that its connection can be used again.
func Discard(resp *http.Response) {
	if resp.Body != http.NoBody {
		_, _ = io.CopyN(io.Discard, resp.Body, discardLimit)
	}
	_ = resp.Body.Close()
}

// retryAfter is the wait that a reply asks for, in seconds or as a date, up to maxRetryAfter; or 0.
func retryAfter(header http.Header, now time.Time) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 64); err == nil {
		return time.Duration(min(seconds, uint64(maxRetryAfter/time.Second))) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	return 0
}
