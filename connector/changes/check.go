package changes

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
)

// Check implements [connector.Checker].
func (s *source) Check(ctx context.Context) []connector.Finding {
	defer s.rest()
	root := s.checkRoot(ctx)
	if root.Severity == connector.Failure {
		return []connector.Finding{root}
	}
	database, err := s.describe(ctx)
	if err != nil {
		return []connector.Finding{root, finding.Failure("source keyspace", err, "check the name at the end of source_url, and that the user may read it")}
	}
	return []connector.Finding{
		root,
		finding.OK("source keyspace", "%s can be opened", s.path),
		s.checkFeed(ctx, database),
		s.checkCheckpoint(ctx),
	}
}

func (s *source) checkRoot(ctx context.Context) connector.Finding {
	const what = "source server"
	var root struct {
		Version string `json:"version"`
		Vendor  struct {
			Name string `json:"name"`
		} `json:"vendor"`
	}
	err := s.call(ctx, request{url: s.root + "/"}, &root)
	switch vendor := root.Vendor.Name; {
	case hasStatus(err, http.StatusForbidden, http.StatusNotFound):
		return finding.OK(what, "answers, and does not show its root")
	case err != nil:
		return finding.Failure(what, err, "check the scheme, host and port in source_url, and the login")
	case strings.Contains(vendor, "Couchbase") && !s.couchbase:
		return finding.Failure(what, fmt.Errorf("is %s, not CouchDB", vendor), "use syncgateway://, appservices:// or edgeserver://")
	case strings.Contains(vendor, "Apache") && s.couchbase:
		return finding.Failure(what, fmt.Errorf("is CouchDB, not %s", s.name), "use couchdb://")
	}
	return finding.OK(what, "%s", strings.TrimSpace(s.name+" "+root.Version))
}

func (s *source) checkFeed(ctx context.Context, database description) connector.Finding {
	const what = "source feed"
	page := s.query(normal, start)
	page.Limit = 1
	if _, err := s.readFeed(ctx, page, func(*row) error { return nil }); err != nil {
		return finding.Failure(what, err, "check the keyspace and the channels, and that the user may read them")
	}
	// From the start there is most likely a row to answer with, so the check need not wait for a heartbeat.
	live := s.query(s.settings.Feed, start)
	live.Limit, live.IncludeDocs = 1, false
	body, err := s.openFeed(ctx, live)
	if err != nil {
		return finding.Failure(what, fmt.Errorf("open the %s feed: %w", live.Feed, err), "if a proxy is in the way, try feed: "+longpoll)
	}
	_ = body.Close() // it was opened only to see it accepted
	return finding.OK(what, "%s, up to sequence %.20s", live.Feed, cmp.Or(database.Latest, "unknown"))
}

func (s *source) checkCheckpoint(ctx context.Context) connector.Finding {
	const what = "source checkpoint"
	c := s.checkpoint()
	saved, err := c.load(ctx)
	if err != nil {
		return finding.Failure(what, err, "")
	}
	if !c.inFile {
		// Deleting a document that does not exist takes the right to write, and changes nothing.
		_, err := s.fetch(ctx, request{method: http.MethodDelete, url: c.documentURL() + "-absent"})
		c.inFile = readOnly(err)
		if c.inFile && !c.mayUseFile() {
			return finding.Failure(what, fmt.Errorf("the account may not write: %w", err), readOnlyRemedy)
		}
	}
	if saved.since != "" {
		return finding.OK(what, "%s is at sequence %.20s", c, saved.since)
	}
	if s.leftByWorker(ctx) {
		return finding.Warning(what, workerNotice, workerRemedy)
	}
	return finding.OK(what, "%s will be created", c)
}
