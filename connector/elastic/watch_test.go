package elastic_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// The alias has a second index during the first request only, and cannot be read then.
func TestADeletionThatMissedIsSentAgainIfTheAliasCannotBeRead(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	s := targettest.NewSearch(t, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.URL.Path == "/_bulk" && requests.Load() == 0:
			requests.Add(1)
			fmt.Fprint(w, `{"items":[{"delete":{"_index":"docs-2","status":404}}]}`)
		case r.URL.Path == "/_bulk":
			requests.Add(1)
			fmt.Fprint(w, `{"items":[{"delete":{"_index":"docs-1","status":200}}]}`)
		case r.URL.Path != "/docs":
			return false
		case requests.Load() == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Fprint(w, `{"docs-1":{"aliases":{"docs":{}}}}`)
		}
		return true
	}, nil)
	open(t, s.URL, docs, "key_subject_token: 1").Deliver(ct.Delete(1, "k"))
	if got := requests.Load(); got != 2 {
		t.Errorf("the deletion was confirmed after %d requests, want 2", got)
	}
}
