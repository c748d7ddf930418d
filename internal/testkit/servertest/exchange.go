package servertest

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// exchange sends a JSON body, and returns the reply. It fails the test unless that is a success.
func exchange(t testing.TB, method, url string, body []byte) []byte {
	t.Helper()
	req, err := http.NewRequest(method, url, bytes.NewReader(body))
	natstest.Must(t, err)
	req.Header.Set("Content-Type", "application/json")
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	natstest.Must(t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	natstest.Must(t, err)
	if resp.StatusCode/100 != 2 {
		t.Fatalf("%s %s: %s: %s", method, req.URL.Path, resp.Status, reply)
	}
	return reply
}
