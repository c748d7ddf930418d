package elastic

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/lanes"
)

// Check implements [connector.Checker].
func (t *target) Check(ctx context.Context) []connector.Finding {
	var findings []connector.Finding
	for _, name := range slices.Sorted(maps.Keys(t.clusters)) {
		c := t.clusters[name]
		connection := c.checkConnection(ctx)
		findings = append(findings, connection)
		for _, destination := range t.settings.Index.Distinct() {
			if cluster, index := splitDestination(destination); cluster == name && connection.Severity != connector.Failure {
				finding := c.checkIndex(ctx, index)
				finding.What = "target index " + destination
				findings = append(findings, finding)
			}
		}
		c.closeIdle()
	}
	return findings
}

func (c *cluster) checkConnection(ctx context.Context) connector.Finding {
	finding := connector.Finding{What: strings.TrimSpace("target connection " + c.name), Severity: connector.OK}
	reply, err := c.do(ctx, request{method: http.MethodGet, limit: askLimit})
	version := gjson.GetBytes(reply, "version.number")
	switch {
	case status(err) == http.StatusForbidden:
		finding.Detail = "takes the login, but does not let this user ask its version"
	case err != nil:
		return lanes.Failure(err)
	case !version.Exists():
		finding.Severity, finding.Detail = connector.Failure, "answers, but not as Elasticsearch or OpenSearch does"
		finding.Remedy = "check the URL's port and path"
	default:
		finding.Detail = "version " + version.Str
	}
	return finding
}

func (c *cluster) checkIndex(ctx context.Context, index string) connector.Finding {
	switch _, err := c.do(ctx, request{method: http.MethodHead, path: index, limit: askLimit}); {
	case err == nil:
		return connector.Finding{Severity: connector.OK, Detail: "exists"}
	case status(err) == http.StatusNotFound:
		return connector.Finding{
			Severity: connector.Warning,
			Detail:   "does not exist",
			Remedy:   "create it with its mapping; otherwise the first write does, if the cluster allows that",
		}
	default:
		return connector.Finding{Severity: connector.Warning, Detail: "cannot be looked at: " + err.Error(), Remedy: "check that the user may write to it"}
	}
}
