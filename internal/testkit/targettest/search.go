package targettest

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/connector/connectortest"
)

// Action is one item of a bulk request.
type Action struct {
	// Kind is index, delete or update.
	Kind        string
	Index       string `json:"_index"`
	ID          string `json:"_id"`
	Routing     string `json:"routing"`
	Version     uint64 `json:"version"`
	VersionType string `json:"version_type"`
	Body        string
}

// Search models _bulk, with index, delete, external versions and the count of updates, for the faults
// that a real server cannot be made to have. Its ids are those of one index.
type Search struct {
	journal
	connectortest.Destination

	fail     func(Action) (status int, kind string)
	versions map[string]uint64
	requests [][]Action
}

// NewSearch starts a server. intercept is as for [NewEndpoint]. If fail is not
// nil it sees each action, one at a time, and fails it with any status but 0.
func NewSearch(t testing.TB, intercept func(http.ResponseWriter, *http.Request) bool, fail func(Action) (status int, kind string)) *Search {
	s := &Search{fail: fail, versions: map[string]uint64{}}
	link := serve(t, intercept, s.handle)
	s.Destination = connectortest.Destination{
		URL: "opensearch://" + link.Addrs[0], Settings: []string{"index: docs"}, Link: link, Changes: s.read, Poison: Poison,
	}
	return s
}

// SetVersion gives a document a version, as an earlier writer would have.
func (s *Search) SetVersion(id string, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.versions[id] = version
}

// Requests returns the actions of each bulk request so far.
func (s *Search) Requests() [][]Action {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Search) handle(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/_bulk" {
		fmt.Fprint(w, `{"version":{"number":"3.5.0"}}`)
		return
	}
	actions, err := ReadBulk(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, actions)
	var items []string
	for _, action := range actions {
		status, kind := s.apply(action)
		failure := ""
		if kind != "" {
			failure = fmt.Sprintf(`,"error":{"type":%q,"reason":"current version [%d] is higher, or the test says so"}`, kind, s.versions[action.ID])
		}
		items = append(items, fmt.Sprintf(`{%q:{"status":%d%s}}`, action.Kind, status, failure))
	}
	fmt.Fprintf(w, `{"items":[%s]}`, strings.Join(items, ","))
}

func (s *Search) apply(a Action) (status int, kind string) {
	if s.fail != nil {
		status, kind = s.fail(a)
		if status != 0 {
			return status, kind
		}
	}
	switch held := s.versions[a.ID]; {
	case a.Body == Poison:
		return http.StatusBadRequest, "mapper_parsing_exception"
	case a.VersionType == "":
		s.versions[a.ID]++
	case a.Version < held, a.Version == held && a.VersionType == "external":
		return http.StatusConflict, "version_conflict_engine_exception"
	default:
		s.versions[a.ID] = a.Version
	}
	s.changes = append(s.changes, connectortest.Change{ID: a.ID, Body: a.Body, Deleted: a.Kind == "delete"})
	return http.StatusOK, ""
}

// ReadBulk reads the body of a bulk request.
func ReadBulk(r *http.Request) (actions []Action, err error) {
	body := r.Body
	if r.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	for rest := string(text); rest != ""; {
		var line string
		var named map[string]Action
		line, rest, _ = strings.Cut(rest, "\n")
		if err := json.Unmarshal([]byte(line), &named); err != nil {
			return nil, err
		}
		for kind, action := range named {
			action.Kind = kind
			if kind != "delete" {
				action.Body, rest, _ = strings.Cut(rest, "\n")
			}
			actions = append(actions, action)
		}
	}
	return actions, nil
}
